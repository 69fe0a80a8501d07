"""A group with a random effect must lie within one site, for the likelihood to be a sum over the sites."""

from collections.abc import Mapping

import numpy as np

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import counted, printable, quoted
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.table import Table


def require_groups_within_sites(table: Table, rows_by_site: Mapping[str, np.ndarray], options: ColumnOptions) -> None:
    """Refuse a file in which one label of `(1 | COL)` is found at several of the sites that it is split into."""
    terms = [term for term in options.formulas().all_random() if term.column and not term.labels_are_reused]
    if table.random_groups is None or not terms or not rows_by_site or not options.has_terms:
        return
    labels_by_site = [np.unique(table.random_groups[row_indices]) for row_indices in rows_by_site.values()]
    n_spanning = int(np.sum(np.bincount(np.concatenate(labels_by_site)) > 1))
    if n_spanning:
        column = terms[0].column or ""
        raise InputError(
            f"A group of {quoted(column)} spans sites: {counted(n_spanning, 'label')} of it can be found at more than "
            "one. A group with a random effect must lie within one site. If the sites only reuse the same labels for "
            f"groups of their own, write site:{printable(column)} after the bar, as in (1 | site:{printable(column)}). "
            "In separate files, the labels are always taken as each site's own."
        )
