"""Counting the competing events, for the report's account of the follow-up."""

import numpy as np

from dsml_flower.disclosure.small_counts import is_few
from dsml_flower.methods.needs import Replies
from dsml_flower.methods.regression.competing.messages import CompetingCounts, CountCompeting
from dsml_flower.methods.regression.solving import Solved
from dsml_flower.methods.regression.step import Addition, Step
from dsml_flower.protocol.sites import Federation
from dsml_flower.report.participation import COMPETING_EVENTS
from dsml_flower.tables.options import ColumnOptions


class CompetingEvents(Step):
    def applies(self, options: ColumnOptions) -> bool:
        return bool(options.competing)

    def replies(self, options: ColumnOptions) -> Replies:
        return (CompetingCounts,)

    def run(self, sites: Federation, solved: Solved) -> Addition:
        """Give the count, unless it is of a few patients, or leaves a few beside the events."""
        total = sites.evidence(CountCompeting())
        min_cell = 1 if sites.totals is None else sites.totals.min_cell
        if np.rint(total.sites[0]) or is_few(np.rint(total.patients), min_cell).any():
            return Addition()
        return Addition(figures={COMPETING_EVENTS: round(total.events[0])})
