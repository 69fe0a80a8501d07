"""What a reader of a private regression must be told."""

from collections.abc import Iterator

from dsml_flower.methods.regression.report.contents import Estimates
from dsml_flower.methods.regression.table import Table
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import listed
from dsml_flower.tables.feature import MISSING_LEVEL, OTHER_LEVEL
from dsml_flower.tables.schema import Schema

_MAX_NAMED = 8


def notes(table: Table, estimates: Estimates, largest_residual: float | None) -> Iterator[Notice]:
    # The table would put a term without an estimate down to separation.
    yield from table.notes(estimates._replace(not_estimable=[]), intercepts=None)
    if largest_residual is not None:
        rounded = float(f"{largest_residual:.2g}")
        yield Notice.general(
            f"For a typical patient, a residual larger than about {rounded:g} counted as that. Few seem to have one, "
            "but the noise can hide a small group of outliers, whose pull on the estimates is then understated."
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
    # Every category has these two slots if gaps are kept, and most are empty.
    of_gaps = (f"={OTHER_LEVEL}", f"={MISSING_LEVEL}")
    swamped = [name for name in estimates.not_estimable if not name.endswith(of_gaps)]
    if swamped:
        yield Notice.general(
            f"The noise swamps {listed(swamped, _MAX_NAMED)}, so no estimate is given, and any others may not be "
            "fully adjusted for it. The cause may be too few patients or events, a rare level, a column that others "
            "determine, or ⟦bounds⟧ far wider than the values. If there are fewer patients than you expect, the sites' "
            "codes may differ from ⟦levels⟧, which leaves their rows out. Try fewer terms with dsml-flower check."
        )


def on_the_equation(estimates: Estimates, schema: Schema) -> Iterator[str]:
    if any(feature.bounds is not None for feature in schema.design.predictors):
        yield "A number beyond its stated bounds counts as that bound."
    if estimates.not_estimable:
        yield "A term that the noise swamps is shrunk, or is 0 if all are swamped. Do not read it as an effect."
