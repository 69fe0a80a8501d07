"""The table that a request's header asks for, which the site derives from its own. It then counts as any other."""

from dataclasses import replace
from functools import partial

from dsml_flower.site.site import Rows
from dsml_flower.site.weighted_rows import as_agreed, with_weighting


def derived(rows: Rows) -> Rows:
    """Return the rows with their gaps filled and then their weights, as far as the header has recipes for that."""
    imputation = rows.header.imputation
    if imputation is not None:
        from dsml_flower.site.imputing import completed  # Stock Flower pays for imports at every message.

        table = rows.keep("completed table", partial(completed, as_agreed(rows), imputation))
        rows = replace(rows, table=table, with_gaps=rows.table)
    return with_weighting(rows)
