"""The flags of the commands, made from the fields of `Study`."""

import csv
import re
from collections.abc import Callable, Collection
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

import click

from dsml_flower.analyses import describe as description
from dsml_flower.methods.entry import SEARCHED
from dsml_flower.study.settings import EVALUATE, Study
from dsml_flower.support.errors import InputError
from dsml_flower.support.setting_names import flag_of
from dsml_flower.tables.formula.parsing import parse_formulas
from dsml_flower.tables.names import column_key

_TITLES = {
    "run": "Options",
    "columns": "Columns",
    "format": "Reading files (SITE= limits a value to one site, or to 'test')",
    "method": "Method",
    "prediction": "Prediction",
    "evaluation": "Evaluation",
    "description": "Description",
    "validation": "Validation",
    "simulation": "Simulation",
    "consortium": "Consortium",
    "sites": "Sites",
}
_GROUPS = {setting.name: setting.metadata["group"] for setting in fields(Study)}


class GroupedCommand(click.Command):
    def format_options(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        for group, title in _TITLES.items():
            options = [p for p in self.get_params(context) if _GROUPS.get(p.name or "", "run") == group]
            if records := [record for option in options if (record := option.get_help_record(context))]:
                with formatter.section(title):
                    formatter.write_dl(records, col_max=34)


def study_flags(names: Collection[str]) -> Callable[[Any], Any]:
    """A flag that is not given is None or empty, so that it leaves a study.toml's value alone."""

    def decorate(command: Any) -> Any:
        for setting in reversed([setting for setting in fields(Study) if setting.name in names]):
            about, flag, kinds = setting.metadata, flag_of(setting.name), get_args(setting.type) or (setting.type,)
            how: dict[str, Any] = {"metavar": about["value"]}
            if bool in kinds:
                flag, how = flag if flag.startswith("--no-") else f"{flag}/--no-{flag[2:]}", {"is_flag": True}
            elif setting.default == ():
                how |= {"multiple": True, "callback": split_at_commas if about["commas"] else None}
            elif setting.name in SEARCHED:
                how |= {
                    "multiple": True,
                    "callback": partial(_one_or_several, int if int in kinds else float, str in kinds),
                }
            elif int in kinds and str in kinds:
                how["type"] = lambda text: int(text) if text.isdecimal() else text
            else:
                how["type"] = number_or_word if float in kinds and str in kinds else kinds[0]
            command = click.option(flag, setting.name, default=None, help=about["help"], **how)(command)
        return command

    return decorate


study_option = click.option(
    "--study", "study_file", type=click.Path(path_type=Path), metavar="FILE", help="A study.toml. Flags override it."
)
verbose_option = click.option(
    "--verbose", is_flag=True, help="Also show each site's traffic, routine notes and Flower's log lines."
)


def split_at_commas(context: Any, parameter: Any, values: tuple[str, ...]) -> tuple[str, ...]:
    """Double quotes keep a comma inside a name."""
    rows = csv.reader((value.replace("\n", " ").replace("\r", " ") for value in values or ()), skipinitialspace=True)
    return tuple(part for row in rows for part in row if part)


def _one_or_several(kind: type, words: bool, context: Any, parameter: Any, texts: tuple[str, ...]) -> Any:
    """A repeated flag adds to the list."""
    convert = number_or_word if words else partial(click.types.convert_type(kind), param=parameter, ctx=context)
    parts = split_at_commas(context, parameter, texts)
    if texts and (
        not parts
        or any(re.fullmatch(r"0\d+", part) for part in parts)
        or (parts[0] == "0" and len(parts) == 2 and parts[1].isdecimal())
    ):
        raise click.BadParameter("it takes numbers with a decimal point, and commas between them.")
    values = tuple(map(convert, parts))
    return values[0] if len(values) == 1 else values or None


def number_or_word(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


_OF_CELLS = ("missing", "not_missing", "recode")  # in a description of a model's rows, these flags add to the model's


def given(flags: dict[str, Any]) -> dict[str, Any]:
    chosen = {name: value for name, value in flags.items() if value not in (None, ())}
    if "cohort" in chosen:
        from dsml_flower.study.earlier_result import earlier_rows

        chosen["cohort"] = earlier_rows(chosen["cohort"])
    return chosen


def study_from(
    study_file: Path | None, flags: dict[str, Any], *, any_strategy: bool = False, describing: bool = False
) -> Study:
    from dsml_flower.study.study_file import overridden, read_study

    chosen = given(flags)
    # A flag also replaces the setting that it excludes.
    for one, others in (
        ("holdout", ["cv"]),
        ("cv", ["holdout"]),
        ("sites", ["site_column"]),
        ("site_column", ["sites", "skew", "skew_by"]),
    ):
        if one in chosen:
            chosen = dict.fromkeys(others) | chosen
    if "formula" in chosen and chosen["formula"].partition("~")[0].strip() and "~" in chosen["formula"]:
        chosen = {"label": None} | chosen
    if "files" in chosen:
        chosen = {"consortium": None} | chosen
    study = read_study(study_file) if study_file else Study()
    if chosen.get("consortium"):  # so that a rehearsal's study.toml can be run for real
        study = study.without(*study.only_for_simulation())
    if describing:
        if study_file and study.label is not None and not (study.describing or study.evaluating):
            chosen = _for_a_models_rows(study, study_file.parent, chosen)
        return replace(study.as_description(), **chosen)
    if (other := chosen.get("strategy", study.strategy)) in (description.NAME, EVALUATE):
        whose = "an evaluation's" if other == EVALUATE else "a description's"
        raise InputError(f"These settings are {whose}. Run them with: dsml-flower {other}")
    if study_file and (any_strategy or chosen.get("strategy", study.strategy) != study.strategy):
        study = study.without_defaults()
    return overridden(study, chosen)


def _for_a_models_rows(model: Study, folder: Path, chosen: dict[str, Any]) -> dict[str, Any]:
    """The flags, and the settings by which a description takes a model's rows and reads their cells as it did."""
    from dsml_flower.study.earlier_result import rows_of_a_model, rows_of_its_fit

    settings: dict[str, Any] = {"weights": None, "drop": _still_dropped(model, chosen)}
    if "cohort" not in chosen and chosen.get("complete_cases") is not False:
        cohort = rows_of_its_fit(model, folder, chosen.get("consortium")) or rows_of_a_model(model)
        settings["cohort"] = cohort
        if cohort is not model.cohort:
            settings["where"] = None  # the cohort has the condition
    added = {name: tuple(dict.fromkeys((*getattr(model, name), *chosen[name]))) for name in _OF_CELLS if name in chosen}
    return settings | chosen | added


def _still_dropped(model: Study, chosen: dict[str, Any]) -> tuple[str, ...]:
    """A flag may ask for a column that the model left out."""
    named = [chosen[name] for name in ("by", "label", "time") if chosen.get(name)]
    named += parse_formulas(chosen.get("formula"), None).columns()
    wanted = set(map(column_key, named))
    return tuple(name for name in model.drop if column_key(name) not in wanted)


def require(study: Study, *names: str) -> None:
    wanted = {
        "files": "one FILE for each site",
        "label": "--label, the column that holds the outcome, or --formula",
    }
    if missing := [wanted[name] for name in names if not getattr(study, name)]:
        raise InputError(f"Give {' and '.join(missing)}.")
