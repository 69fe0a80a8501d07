"""⟦cohort⟧ at the coordinator: reading the earlier result, and holding the study to its sites and its rows.

The setting names an earlier result, and the new study then uses exactly its rows. No list of rows travels. Each site
finds them again from the earlier study's *choices*: the settings by which it chose its rows.
"""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from os import PathLike
from os.path import expanduser
from pathlib import Path
from typing import Any

from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.whole_cohort import WHOLE_COHORT
from dsml_flower.protocol.gap_messages import FindGaps
from dsml_flower.protocol.sites import Federation
from dsml_flower.study.keywords import study_from_settings
from dsml_flower.study.settings import DESCRIBE, Study
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import sites_named
from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.rows.earlier_rows import EarlierRows, result_named
from dsml_flower.tables.rows.replay import choice_of

_REPORTS = ("report.json", "table1.json", "validation.json")
_COHORT_ID = re.compile("[a-z]{12}")


def earlier_rows(result: Any, folder: Path = Path()) -> EarlierRows:
    """Return the rows of an earlier result.

    `result` is a result's folder or report.json, starting from `folder`; or what a study in Python returned.
    A study that was stopped has no folder, and goes by the ID that a refusal gives for it.
    """
    if isinstance(result, EarlierRows):
        return result
    if not isinstance(result, str | PathLike):
        if not isinstance(getattr(result, "report", None), Mapping):
            raise InputError("⟦cohort⟧ takes an earlier result, or the folder that it was saved in.")
        return _from_report(result.report, "", "The earlier result")
    given = folder / expanduser(result)
    if isinstance(result, str) and _COHORT_ID.fullmatch(result) and not given.exists():
        return EarlierRows(id=result, by_id_alone=True)
    path = next((given / name for name in _REPORTS if (given / name).is_file()), given)
    try:
        return _from_report(json.loads(path.read_bytes()), path.resolve().parent.name, str(path))
    except OSError:
        raise InputError(f"⟦cohort⟧ takes the folder of an earlier result, and {given} has no report.json.") from None
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InputError(
            f"⟦cohort⟧ takes the result of fit, describe or evaluate. {path} is none, or it is damaged."
        ) from None


def _from_report(report: Mapping[str, Any], name: str, place: str) -> EarlierRows:
    """Return the rows that a report is of. `name` is its folder's, and `place` stands for it in an error."""
    study = study_from_settings(report["settings"], place)
    if study.epsilon is not None:
        raise InputError(
            f"{place} is of a study with ⟦epsilon⟧, whose exact rows are not known. It cannot be a ⟦cohort⟧."
        )
    flow = report.get("rows_flow")
    if flow:
        # The rows of an unnamed class were chosen, and are left out only of the fit.
        n_rows = flow["analysed"] + (flow.get("unnamed_class") or 0)
    else:
        n_rows = sum(site["rows"] or 0 for site in report["sites"])
    return EarlierRows(
        id=str(report.get("cohort_id") or ""),
        choices=_choices_of(study.column_options()),
        name=name,
        sites=tuple(str(site["name"]) for site in report["sites"]),
        idle_sites=tuple(str(site["name"]) for site in report["absent"] if site.get("had_no_rows")),
        rows=int(n_rows),
    )


def _choices_of(options: ColumnOptions) -> tuple[Any, ...]:
    """Return the steps by which a study chooses its rows: those of its cohort, and then its own."""
    choices = [] if options.cohort is None else list(options.cohort.choices)
    choices_and_own = [*choices, choice_of(options)]
    return tuple(choice for choice in choices_and_own if choice is not None)


def rows_of_its_fit(study: Study, folder: Path, consortium: str | None) -> EarlierRows | None:
    """Return the rows of the result in this folder, or None if it does not stand for this study.

    It does not if it chose its rows by other settings, or if it was a local trial and the study is for a `consortium`.
    """
    path = folder / "report.json"
    if not path.is_file():
        return None
    rows = earlier_rows(path)
    fitted = study_from_settings(json.loads(path.read_bytes())["settings"], str(path))
    if consortium and not fitted.consortium:
        return None
    if choice_of(fitted.column_options()) != choice_of(study.column_options()):
        return None
    return rows


def rows_of_a_model(study: Study) -> EarlierRows:
    """Return the rows that a model's settings choose, whether or not it has been fitted, and from whichever export."""
    options = study.column_options()
    if isinstance(study.cohort, EarlierRows) and (study.cohort.by_id_alone or not options.negative):
        return study.cohort  # A model leaves out no row of its cohort for a missing value.
    if study.as_measurement() is not None:
        # Only a fit settles whether the label holds classes, so the rows are simply those that have a label.
        has_label = f"!is.na(`{study.label}`)"
        where = has_label if study.where is None else f"({study.where}) and {has_label}"
        options = replace(study.as_description(), where=where, complete_cases=options.complete_cases).column_options()
    return EarlierRows(choices=_choices_of(options))


def at_the_earlier_sites(study: Study) -> Study:
    """Return the study for the sites of its cohort alone.

    A consortium then asks no newer site, nor any operator for a study that must fail.
    """
    cohort = _described_cohort(study)
    expected = study.expected()
    if isinstance(expected, tuple):
        require_same_sites(study, expected)
    if cohort is None or expected is not None:
        return study
    return study.having(expected_sites=(*cohort.sites, *cohort.idle_sites))


def _described_cohort(study: Study) -> EarlierRows | None:
    """Return the study's cohort if its sites and rows are known. A site's copy of a study lacks them."""
    return study.cohort if isinstance(study.cohort, EarlierRows) and study.cohort.sites else None


def require_same_sites(study: Study, sites: Collection[str]) -> None:
    """Raise InputError unless these are the sites of the study's cohort."""
    cohort = _described_cohort(study)
    if cohort is None:
        return
    earlier = cohort.sites
    result = result_named(cohort.name)
    further = [site for site in sites if site not in (*earlier, *cohort.idle_sites)]
    if further:
        raise InputError(
            f"⟦cohort⟧ takes exactly the rows of {result}, in which {sites_named(further)} had no part. Run the study "
            f"at {sites_named(earlier)}, or without ⟦cohort⟧.{_about_a_fits_file(study)}"
        )
    absent = [site for site in earlier if site not in sites]
    may_be_outside_where = study.where is not None and study.site_column is not None
    if absent and not may_be_outside_where:
        raise InputError(
            f"⟦cohort⟧ takes exactly the rows of {result}, so it needs {sites_named(absent)} too. Run the study at all "
            f"of that result's sites, or without ⟦cohort⟧.{_about_a_fits_file(study)}"
        )


def require_same_rows(study: Study, rows: int, *, is_subgroup: bool) -> None:
    """Raise InputError unless the cohort has as many rows as it had. The difference is not said: it may be one."""
    cohort = _described_cohort(study)
    if cohort is None:
        return
    if rows > cohort.rows or (rows < cohort.rows and not is_subgroup):
        raise InputError(
            f"⟦cohort⟧ finds another number of rows than {result_named(cohort.name)} had, so the data has changed "
            f"since. Use the same export as then, or run the study without ⟦cohort⟧.{_about_a_fits_file(study)}"
        )


def _about_a_fits_file(study: Study) -> str:
    """Return a hint for a description, which may have got its cohort from a fit's study.toml without saying so."""
    if study.analysis != DESCRIBE:
        return ""
    return " A fit's study.toml takes the result beside it as ⟦cohort⟧. A copy in another folder chooses the rows anew."


def chooses_a_subgroup(study: Study) -> bool:
    """Return whether the study's own settings may leave out some of its cohort's rows."""
    return study.where is not None or bool(study.negative) or study.weights is not None


def columns_with_gaps(sites: Federation) -> list[str]:
    """Return the columns that lack a value within the cohort, at any site. This is a job of the census."""
    options = sites.schema.options
    named = [
        options.label or sites.outcome.column,
        *sites.design.columns,
        *(name for _, name in options.used_columns()),
        *filter(None, [options.grouping_column]),
    ]
    columns = tuple({column_key(name): name for name in named}.values())
    total = sites.total(FindGaps(columns=columns))
    return [name for name, site_count in zip(columns, total.sites, strict=True) if site_count > 0]


def require_no_gaps(columns: list[str], options: ColumnOptions, policy: Policy) -> None:
    """Raise InputError if the policy refuses a cohort in which these columns have missing values."""
    refusal = WHOLE_COHORT.judge((columns, options), policy)
    if refusal is not None:
        raise InputError(refusal.why)
