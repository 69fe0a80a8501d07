"""A site's word on whether a study of an earlier cohort would lose some of its rows to missing values (*gaps*)."""

import numpy as np

from dsml_flower.protocol.gap_messages import FindGaps, SitesWithGaps
from dsml_flower.site.handlers import handles
from dsml_flower.site.site import Rows
from dsml_flower.tables.names import column_key


@handles(FindGaps)
def find_gaps(request: FindGaps, rows: Rows) -> SitesWithGaps:
    """Return 1 for each column that has a missing value within the cohort here, to be added under masks."""
    with_gaps = set(map(column_key, rows.table.cohort_gaps))
    flags = [int(column_key(name) in with_gaps) for name in request.columns]
    return SitesWithGaps(rows=rows.table.n_rows, sites=np.array(flags))
