"""A step of time has one sum in a study, however many imputations there are.

Imputations differ only in the patients with a drawn value. All the rows hold enough of those to hide each
(`hidden_gaps.py`), but a step of time holds one or none. So its sums in several imputations would tell when that
patient left, and could be solved for their columns.
"""

from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rule import Limit, Refusal


class OneSumForEachStep(Limit[bool]):
    """The evidence is whether the sums are of one imputation among several that are asked for them."""

    setting = "min-group-rows"
    promise = "Sums by step of time are of one imputation, or the mean of all, so that no two can be compared."

    def judge(self, evidence: bool, policy: Policy) -> Refusal | None:
        if not evidence or policy.min_group_rows == 1:
            return None
        return self.refusal(
            policy, "each imputation's sums by step of time would show when the patients with a missing value left."
        )


ONE_SUM_FOR_EACH_STEP = OneSumForEachStep()
