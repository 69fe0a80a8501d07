"""A site's part of the census."""

import numpy as np

from dsml_flower.disclosure.sizes import Census
from dsml_flower.federation.census_messages import CountPatients, Headcount
from dsml_flower.site.handlers import handles
from dsml_flower.site.site import Rows


@handles(CountPatients)
def count_patients(request: CountPatients, rows: Rows) -> Headcount:
    census = Census.of(rows.table, rows.parts, rows.split)
    return Headcount(rows=rows.table.rows, part_rows=np.array(census.rows), part_patients=np.array(census.patients))
