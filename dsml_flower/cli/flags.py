"""The flags of the commands, made from the declared settings."""

import csv
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import click

from dsml_flower.families import BUILT_IN_FAMILIES, family_names
from dsml_flower.study.setting_list import all_settings
from dsml_flower.study.settings import DESCRIBE, EVALUATE, FIT, Study
from dsml_flower.support.declared_settings import Setting
from dsml_flower.support.errors import InputError
from dsml_flower.support.installed import entry_points_at_start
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
_GROUPS = {setting.name: setting.group for setting in all_settings()}
_FLAG_COLUMN_WIDTH = 34
_OF_CELLS = ("missing", "not_missing", "recode")  # In a description of a model's rows, these flags add to the model's.
# The settings of a study.toml that each of these flags unsets.
_EXCLUDES = {
    "holdout": ["cv"],
    "cv": ["holdout"],
    "sites": ["site_column"],
    "site_column": ["sites", "skew", "skew_by"],
    "files": ["consortium"],
}


class GroupedCommand(click.Command):
    """A command whose help lists the flags under the titles of their groups."""

    def format_options(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        for group, title in _TITLES.items():
            options = [option for option in self.get_params(context) if _GROUPS.get(option.name or "", "run") == group]
            records = [_help_record(option, context) for option in options]
            shown = [record for record in records if record]
            if shown:
                with formatter.section(title):
                    formatter.write_dl(shown, col_max=_FLAG_COLUMN_WIDTH)


def _help_record(option: click.Parameter, context: click.Context) -> tuple[str, str] | None:
    """Return a flag and its help. That of --family also names the families of other packages."""
    record = option.get_help_record(context)
    if record is None or option.name != "family":
        return record
    for entry_point in entry_points_at_start():
        with suppress(Exception):  # A broken package is reported to the study that uses it.
            entry_point.load()
    installed = [name for name in family_names() if name not in BUILT_IN_FAMILIES]
    if not installed:
        return record
    flag, help = record
    return flag, f"{help} Also installed: {', '.join(installed)}."


def study_flags(names: Collection[str]) -> Callable[[Any], Any]:
    """Return a decorator that gives a command a flag for each of these settings."""

    def decorate(command: Any) -> Any:
        for setting in reversed(all_settings()):  # Click lists the option that was added last first.
            if setting.name in names:
                command = _option_for(setting)(command)
        return command

    return decorate


def _option_for(setting: Setting) -> Callable[[Any], Any]:
    """Return a setting's flag. If it is not given it is None or empty, and leaves a study.toml's value alone."""
    flag = flag_of(setting.name)
    option = partial(click.option, default=None, help=setting.help)
    if bool in setting.types:
        both_ways = flag if flag.startswith("--no-") else f"{flag}/--no-{flag.removeprefix('--')}"
        return option(both_ways, setting.name, is_flag=True)
    option = partial(option, flag, setting.name, metavar=setting.value_name)
    if setting.default == ():
        return option(multiple=True, callback=split_at_commas if setting.commas else None)
    if setting.tunable:
        return option(multiple=True, callback=partial(_one_or_several, setting))
    return option(type=_converter_for(setting))


def _converter_for(setting: Setting) -> Any:
    """Return what makes the setting's value from the text of its flag."""
    if str in setting.types and int in setting.types:
        return _count_or_word
    if str in setting.types and float in setting.types:
        return number_or_word
    return setting.types[0]


study_option = click.option(
    "--study", "study_file", type=click.Path(path_type=Path), metavar="FILE", help="A study.toml. Flags override it."
)
verbose_option = click.option(
    "--verbose", is_flag=True, help="Also show each site's traffic, routine notes and Flower's log lines."
)


def split_at_commas(context: Any, parameter: Any, values: tuple[str, ...]) -> tuple[str, ...]:
    """Return the items of a flag's comma-separated values. Double quotes keep a comma inside an item."""
    rows = csv.reader((value.replace("\n", " ").replace("\r", " ") for value in values or ()), skipinitialspace=True)
    return tuple(part for row in rows for part in row if part)


def _one_or_several(setting: Setting, context: Any, parameter: Any, texts: tuple[str, ...]) -> Any:
    """Return the value of a flag that takes a list, or the tuple of its values. A repeated flag adds to the list."""
    if not texts:
        return None
    parts = split_at_commas(context, parameter, texts)
    if not parts or (float in setting.types and _has_decimal_comma(parts)):
        raise click.BadParameter("it takes numbers with a decimal point, and commas between them.")
    convert = click.types.convert_type(_converter_for(setting))
    values = tuple(convert(part, parameter, context) for part in parts)
    return values[0] if len(values) == 1 else values


def _has_decimal_comma(parts: tuple[str, ...]) -> bool:
    """Return whether a list looks like one number that was written as 0,5 or 1,05."""
    has_leading_zero = any(re.fullmatch(r"0\d+", part) for part in parts)
    return has_leading_zero or (len(parts) == 2 and parts[0] == "0" and parts[1].isdecimal())


def _count_or_word(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def number_or_word(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """Return the flags that were given, with the rows of any cohort in place of its folder."""
    chosen = {name: value for name, value in flags.items() if value not in (None, ())}
    if "cohort" in chosen:
        from dsml_flower.study.earlier_result import earlier_rows

        chosen["cohort"] = earlier_rows(chosen["cohort"])
    return chosen


def study_from(
    study_file: Path | None, flags: dict[str, Any], *, any_strategy: bool = False, describing: bool = False
) -> Study:
    """Return the study of a study.toml, if there is one, with the flags in the place of its values.

    With `any_strategy` it is for several strategies, and with `describing` it is the description of its rows.
    """
    from dsml_flower.study.study_file import overridden, read_study

    chosen = _with_the_excluded_unset(given(flags))
    study = read_study(study_file) if study_file else Study()
    if chosen.get("consortium"):  # So that a rehearsal's study.toml can be run for real.
        study = study.without(*study.only_for_simulation())
    if describing:
        if study_file and study.label is not None and study.analysis == FIT:
            chosen = _for_a_models_rows(study, study_file.parent, chosen)
        return study.as_description().having(**chosen)
    strategy = chosen.get("strategy", study.strategy_name)
    if strategy in (DESCRIBE, EVALUATE):
        whose = "an evaluation's" if strategy == EVALUATE else "a description's"
        raise InputError(f"These settings are {whose}. Run them with: dsml-flower {strategy}")
    if study_file and (any_strategy or strategy != study.strategy_name):
        study = study.without_defaults()
    return overridden(study, chosen)


def _with_the_excluded_unset(chosen: dict[str, Any]) -> dict[str, Any]:
    """Return the flags, and None for each setting of a study.toml that cannot stand beside one of them."""
    excluded = [other for name in chosen for other in _EXCLUDES.get(name, ())]
    outcome, tilde, _ = chosen.get("formula", "").partition("~")
    if tilde and outcome.strip():
        excluded.append("label")
    return dict.fromkeys(excluded) | chosen


def _for_a_models_rows(model: Study, folder: Path, chosen: dict[str, Any]) -> dict[str, Any]:
    """Return the flags, and the settings by which a description takes a model's rows and reads them as it did."""
    from dsml_flower.study.earlier_result import rows_of_a_model, rows_of_its_fit

    settings: dict[str, Any] = dict.fromkeys(("weights", "propensity", "estimand"))
    settings["drop"] = _still_dropped(model, chosen)
    is_private = model.epsilon is not None or "epsilon" in chosen
    if is_private:  # It can have no cohort, so it chooses its rows by the same settings.
        settings["complete_cases"] = model.column_options().complete_cases or None
    elif "cohort" not in chosen and chosen.get("complete_cases") is not False:
        cohort = rows_of_its_fit(model, folder, chosen.get("consortium")) or rows_of_a_model(model)
        settings["cohort"] = cohort
        if cohort is not model.cohort:
            settings["where"] = None  # The cohort has the condition.
    settings |= chosen
    for name in _OF_CELLS:
        if name in chosen:
            settings[name] = tuple(dict.fromkeys((*getattr(model, name), *chosen[name])))
    return settings


def _still_dropped(model: Study, chosen: dict[str, Any]) -> tuple[str, ...]:
    """Return the columns that the model dropped, but for those that a flag asks for."""
    named = [chosen[name] for name in ("by", "label", "time", "entry") if chosen.get(name)]
    named += parse_formulas(chosen.get("formula"), site_column=chosen.get("site_column", model.site_column)).columns()
    wanted = set(map(column_key, named))
    return tuple(name for name in model.drop if column_key(name) not in wanted)


def require(study: Study, *names: str) -> None:
    """Refuse a study that lacks its "files" or its "label", as far as they are named here."""
    wanted = {
        "files": "one FILE for each site",
        "label": "--label, the column that holds the outcome, or --formula",
    }
    missing = [wanted[name] for name in names if not getattr(study, name)]
    if missing:
        raise InputError(f"Give {' and '.join(missing)}.")
