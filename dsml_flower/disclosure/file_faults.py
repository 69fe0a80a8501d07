"""No error, finding or warning answers a question about a few patients."""

from dataclasses import replace

from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rule import Rule
from dsml_flower.tables.rows.chosen_rows import ForASite
from dsml_flower.tables.table import Origin


class FaultsOfTheFile(Rule):
    setting = "min-group-rows"
    promise = (
        "An error or a warning is about the whole file or about at least this many patients. For fewer, a value that "
        "cannot be computed counts as missing, and a setting counts as having matched no cell."
    )

    def reading(self, policy: Policy) -> ForASite:
        """Return how a site reads its file: which counts of patients are too few for a fault to be reported.

        `tables/rows/chosen_rows.py` has the steps.
        """
        if policy.min_group_rows == 1:
            return ForASite()
        return ForASite(are_few=lambda patients: patients < policy.min_group_rows)

    def with_few_matches_as_none(self, origin: Origin) -> Origin:
        """Count the settings that matched a few cells as unmatched. They are sorted, or the order would tell which.

        Those are settings such as `missing` and `recode`. `origin` is the record of how the table was read.
        """
        unmatched = tuple(sorted({*origin.unmatched, *origin.seldom_matched}))
        return replace(origin, unmatched=unmatched, seldom_matched=())


FAULTS_OF_THE_FILE = FaultsOfTheFile()
