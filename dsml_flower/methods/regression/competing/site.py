"""A site's count of its competing events."""

import numpy as np

from dsml_flower.disclosure.small_counts import is_few
from dsml_flower.methods.regression.competing.messages import CompetingCounts, CountCompeting
from dsml_flower.site.handlers import handles
from dsml_flower.site.site import Rows
from dsml_flower.tables.outcome import CENSORED, COMPETING, N_STATUSES, events_in


@handles(CountCompeting)
def count_competing(request: CountCompeting, rows: Rows) -> CompetingCounts:
    """Send the counts. Under its own rules a site sends none if any is a few, since the others would give it away."""
    table = rows.training
    statuses = events_in(table.label_column(), rows.schema.options)
    patients = table.patients_by(statuses, N_STATUSES)
    patients[CENSORED] = table.patients() - table.patients(statuses != CENSORED)  # Any patient has censored episodes.
    events = np.array([np.count_nonzero(statuses == COMPETING)])
    if is_few(patients, rows.min_cell).any():
        return CompetingCounts(rows=table.n_rows, events=np.zeros(1), patients=np.zeros(N_STATUSES), sites=np.ones(1))
    return CompetingCounts(
        rows=table.n_rows, events=events.astype(float), patients=patients.astype(float), sites=np.zeros(1)
    )
