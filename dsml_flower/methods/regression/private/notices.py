"""What a reader of a private regression must be told."""

from collections.abc import Iterator

from dsml_flower.methods.regression.report.contents import Estimates
from dsml_flower.methods.regression.table import Table
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import listed
from dsml_flower.tables.schema import Schema

_MAX_NAMED = 8


def notes(table: Table, estimates: Estimates, largest_residual: float | None) -> Iterator[Notice]:
    # The table would put a term without an estimate down to separation.
    yield from table.notes(estimates._replace(not_estimable=[]), intercepts=None)
    if largest_residual is not None:
        rounded = float(f"{largest_residual:.2g}")
        yield Notice.general(
            f"A residual larger than about {rounded:g} counted as that. Few patients seem to have "
            "one, but the noise can hide a small group of them, whose pull on the estimates is then understated."
        )
    if table.schema.fills_gaps:
        yield Notice.general(
            "The estimates have no intervals or p-values, since a stand-in fills any missing value. For those, leave "
            "out the incomplete rows with ⟦complete_cases=True⟧."
        )
        return
    yield Notice.general(
        "The intervals and p-values allow for both the sampling error and the noise. The estimates are not adjusted "
        "for site."
    )
    if table.schema.options.group:
        yield Notice.general(
            "Each patient has the same weight, however many rows they have. The intervals take a patient's rows to be "
            "fully correlated, so they may be wider than they need be."
        )


def warnings(estimates: Estimates) -> Iterator[Notice]:
    if estimates.not_estimable:
        yield Notice.general(
            f"The noise swamps {listed(estimates.not_estimable, _MAX_NAMED)}, so no estimate is given. That is so for "
            "a level with few patients or events, a column that others determine, and ⟦bounds⟧ far wider than the "
            "values. Before you spend more, try fewer terms or levels with dsml-flower check."
        )


def on_the_equation(estimates: Estimates, schema: Schema) -> Iterator[str]:
    if any(feature.bounds is not None for feature in schema.design.predictors):
        yield "A number beyond its stated bounds counts as that bound."
    if estimates.not_estimable:
        yield "A term that the noise swamps stands where the damped steps left it. Do not read it as an effect."
