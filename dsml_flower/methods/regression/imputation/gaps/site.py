"""A site's counts of its missing values."""

import numpy as np

from dsml_flower.disclosure.gap_groups import Groups
from dsml_flower.disclosure.hidden_gaps import HIDDEN_GAPS
from dsml_flower.disclosure.small_counts import is_few
from dsml_flower.methods.regression.imputation.gaps.messages import CountGaps, GapCounts
from dsml_flower.site.handlers import handles
from dsml_flower.site.site import Rows
from dsml_flower.tables.gaps import gaps_in


@handles(CountGaps)
def count_gaps(request: CountGaps, rows: Rows) -> GapCounts:
    """Send the counts. Under its own rules a site sends no group if any is a few, since the others would give it."""
    table = rows.training
    n_patients = table.patients()
    gaps = list(gaps_in(table, rows.schema).values())
    is_incomplete = np.logical_or.reduce([np.zeros(table.n_rows, bool), *gaps])
    by_column = np.array([table.patients(is_gap) for is_gap in gaps], int)
    lacking, is_uncounted = HIDDEN_GAPS.told_by_a_site(by_column, n_patients, rows.min_cell)
    groups = Groups.in_rows(table, rows.schema).to_array()
    if is_few(groups, rows.min_cell).any():
        groups = np.zeros_like(groups)
    return GapCounts(
        rows=table.n_rows,
        patients=np.array([n_patients, HIDDEN_GAPS.rounded(table.patients(is_incomplete), rows.min_cell)], float),
        lacking=lacking.astype(float),
        groups=groups.astype(float),
        sites_with_few=is_uncounted.astype(float),
        sites_rounding=np.array([rows.min_cell > 1], float),
    )
