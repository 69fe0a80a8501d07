"""The flow of rows, from those that were read to those that were analysed.

A *step* is one reason for leaving rows out. An `Origin` is a table's account of how it was read, with the rows lost at
each step. An *unnamed class* is too rare for any site to name, so a fit leaves its rows out.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dsml_flower.disclosure.flow_of_rows import NO_SMALL_STEPS, Count, added, step_over
from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.strictest import strictest
from dsml_flower.protocol.study_messages import Offer
from dsml_flower.protocol.total_messages import ColumnTotals
from dsml_flower.report.participation import RowsFlow, WithheldSteps
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.table import LEFT_OUT, Origin

_STEPS = {  # each step of the report, with the steps of a table that it is made of
    "outside_where": ("outside_rows",),
    "without_outcome": ("unlabelled_rows", "unlisted_rows"),
    "incomplete": ("incomplete_rows",),
    "zero_weight": ("weightless_rows",),
}


def left_out_in_total(
    total: ColumnTotals, offers: Mapping[str, Offer], options: ColumnOptions, policy: Policy
) -> Origin:
    """Return the rows that a masked study left out, as if all its sites had one table."""
    n_rows: dict[str, Any] = dict(zip(LEFT_OUT, map(int, total.rows_left_out), strict=True))
    partly_withheld = tuple(step for step, sites in zip(LEFT_OUT, total.sites_withholding, strict=True) if sites)
    origin = Origin(
        patients_left_out=dict(zip(LEFT_OUT, map(int, total.patients_left_out), strict=True)),
        withheld_steps=partly_withheld,
        fewer_than=max(offer.min_cell for offer in offers.values()) if partly_withheld else 0,
        **n_rows,
    )
    return NO_SMALL_STEPS.withheld(origin, options, policy)


def gaps_in_total(by_column: np.ndarray, offers: Mapping[str, Offer]) -> Count:
    """Return what the strictest policy lets the report say of the number of missing values."""
    return NO_SMALL_STEPS.gaps(map(int, by_column), strictest(offer.limits for offer in offers.values()))


def flow_of(
    origins: Sequence[Origin],
    analysed: int,
    *,
    unnamed_class: Count | None = Count(0),  # noqa: B008
    at_each_site: bool = False,
    of_patients: bool = False,
) -> RowsFlow:
    """Return the flow of rows summed over these tables, whose small steps are withheld already.

    The rows read are the `analysed` ones plus those lost at every step. A number with a withheld part is None, and
    `withheld` has its lower bound. `unnamed_class` is None if nobody has counted those rows. `at_each_site` and
    `of_patients` only choose the report's words for what was withheld.
    """
    counts = {name: step_over(origins, *steps) for name, steps in _STEPS.items()}
    counts["unnamed_class"] = unnamed_class or Count(0)
    counts["read"] = added([Count(analysed), *counts.values()])
    at_least = {name: count.known for name, count in counts.items() if not count.is_exact}
    exact: dict[str, Any] = {name: count.known if count.is_exact else None for name, count in counts.items()}
    withheld = WithheldSteps(max(origin.fewer_than for origin in origins), at_least, at_each_site, of_patients)
    return RowsFlow(
        **exact,
        analysed=analysed,
        includes_unnamed_class=unnamed_class is None,
        withheld=withheld if at_least else None,
    )


def with_steps_of(origins: Sequence[Origin], flow: RowsFlow) -> RowsFlow:
    """Return `flow` with the steps of the files (`origins`) in place of those that the sites reported.

    This is for a simulation that splits a file into sites. Rows were left out before the split, so the file has the
    whole account of them. The rows analysed, the unnamed class and the small sites stay as in `flow`.
    """
    unnamed_class = None
    if not flow.includes_unnamed_class:
        unnamed_class = Count(flow.unnamed_class or 0, is_exact=flow.unnamed_class is not None)
    of_patients = any(origin.has_patients for origin in origins)
    whole = flow_of(origins, flow.analysed, unnamed_class=unnamed_class, of_patients=of_patients)
    return whole._replace(small_sites=flow.small_sites)
