"""A regression's keys of report.json, and coefficients.csv. Their names are released."""

from collections.abc import Sequence
from typing import Any

from dsml_flower.families import family_named
from dsml_flower.methods.regression.report import level_tables
from dsml_flower.methods.regression.report.contents import Coefficient, Estimates, Heterogeneity, SiteCoefficient
from dsml_flower.methods.regression.report.site_estimates import two_stage_keys
from dsml_flower.report.contents import Report

Keys = dict[str, Any]

_ONLY_IF_ASKED_FOR = ("likelihood_ratio", "by_site", "heterogeneity")
_OTHER_FITS = ("unadjusted", "within_sites")
_OF_IMPUTATIONS = ("fmi", "df", "monte_carlo_error")


def as_keys(estimates: Estimates) -> Keys:
    family = estimates.family
    keys = estimates._asdict()
    del keys["sampling_weights"], keys["conditional_sites"]  # The notes and the methods paragraph say these.
    keys["coefficients"] = [_coefficient(term, family) for term in estimates.coefficients]
    keys["splines"] = [_renamed(curve._asdict(), family) for curve in estimates.splines]
    keys["by_site"] = [_site_coefficient(term, family) for term in estimates.by_site or ()]
    keys["heterogeneity"] = [_heterogeneity(test, family) for test in estimates.heterogeneity or ()]
    for name in _ONLY_IF_ASKED_FOR:
        if getattr(estimates, name) is None:
            del keys[name]
    if not estimates.imputations:
        del keys["imputations"]
    return keys | level_tables.as_keys(estimates)


def _coefficient(term: Coefficient, family: str) -> Keys:
    keys = term._asdict()
    del keys["units"]  # Here every figure is for one unit.
    if term.unadjusted is None:
        del keys["unadjusted"]
    if not term.withheld:
        del keys["withheld"]
    if term.fmi is None:
        keys = {name: value for name, value in keys.items() if name not in _OF_IMPUTATIONS}
    for fit in _OTHER_FITS:
        if keys.get(fit) is not None:
            keys[fit] = _renamed(keys[fit]._asdict(), family)
    return _renamed(keys, family)


def _site_coefficient(term: SiteCoefficient, family: str) -> Keys:
    keys = term._asdict()
    del keys["figures"]
    return _renamed(keys | term.figures._asdict(), family)


def _heterogeneity(test: Heterogeneity, family: str) -> Keys:
    return _renamed(test._asdict() | {"two_stage": _renamed(two_stage_keys(test.two_stage), family)}, family)


def _renamed(keys: Keys, family: str) -> Keys:
    """Return the keys with `outcome` as `class`, and `ratio` under its family's name for it or not at all."""
    ratio_name = family_named(family).ratio_name
    renamed = {}
    for name, value in keys.items():
        if name == "outcome":
            renamed["class"] = value
        elif name != "ratio":
            renamed[name] = value
        elif ratio_name is not None:
            renamed[ratio_name.replace(" ", "_")] = value
    return renamed


def coefficient_rows(report: Report, estimates: Estimates) -> list[list[Any]]:
    """Return the header and the rows of coefficients.csv."""
    rows = [_csv_row(term, report, estimates.family) for term in estimates.coefficients]
    header = list(dict.fromkeys(key for row in rows for key in row))
    if "class" in header and not estimates.reference_class:
        header.remove("class")
    header.sort(key=lambda key: "within_sites" in key)  # These follow the columns that programs know by their place.
    follow_up = report.follow_up
    if follow_up:
        on_every_row = {
            "event": f"{follow_up.status}={' or '.join(follow_up.event)}",
            "patients": follow_up.patients,
            "events": follow_up.events,
        }
        header += on_every_row
        rows = [row | on_every_row for row in rows]
    for name, cells in level_tables.csv_columns(estimates).items():
        header.append(name)
        rows = [row | {name: cell} for row, cell in zip(rows, cells, strict=True)]
    return [header or ["term"], *([row.get(key) for key in header] for row in rows)]


def _csv_row(term: Coefficient, report: Report, family: str) -> Keys:
    """Return a term's cells. A level comes with its column's name, since a spreadsheet makes a date of a bare 1-2."""
    row = _coefficient(term, family)
    for fit in _OTHER_FITS:
        figures = row.pop(fit, None) or {}
        row |= {f"{fit}_{name}": value for name, value in figures.items()}
    if term.reference is not None:
        row["reference"] = f"{_column_of(term.term, report.columns)}={term.reference}"
    if term.outcome:
        row["class"] = f"{report.label}={term.outcome}"
    return row


def _column_of(term: str, columns: Sequence[str]) -> str:
    """Return the column of a term such as `ward=A`. A column's name may itself hold an equals sign."""
    candidates = [name for name in columns if term.startswith(f"{name}=")]
    return max(candidates, key=len) if candidates else term.rpartition("=")[0]
