"""A table's lifelong limit on what private studies may learn, and the refusal of studies that add no noise.

Studies are added up in rho, of zero-concentrated differential privacy. A cap on that sum holds even if each study is
chosen in the light of those before it (Feldman and Zrnic, 2021).
"""

import math
from typing import NamedTuple

from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.privacy.accounting import epsilon_for, rho_for
from dsml_flower.disclosure.rule import Limit, Refusal

ROUNDING = 1e-9  # the relative error that a sum of rho may have
_DIGITS_SHOWN = 3
_SMALLEST_SHARE_LEFT = 1e-6  # Less of a budget than this is only what rounding has left.


class Cost(NamedTuple):
    """What a table has spent, and what a new study would add."""

    spent_rho: float
    rho: float
    delta: float  # the study's own


class WithinBudget(Limit[Cost]):
    setting = "max-epsilon"
    promise = "All the private studies of a table, taken together, stay within its epsilon and delta."

    def judge(self, evidence: Cost, policy: Policy) -> Refusal | None:
        if not policy.has_budget:
            return None
        if evidence.spent_rho + evidence.rho <= rho_for(policy.max_epsilon, policy.max_delta) * (1 + ROUNDING):
            return None
        total = epsilon_spent(evidence.spent_rho + evidence.rho, policy)
        largest = largest_epsilon(evidence.spent_rho, evidence.delta, policy)
        remedy = f"The most that is left for one study is ⟦epsilon={largest:g}⟧." if largest else "Nothing is left."
        return self.refusal(
            policy, f"this study would bring its table to epsilon {total:g} at delta {policy.max_delta:g}. {remedy}"
        )


class NoiseRequired(Limit[bool]):
    """Its evidence is whether the study adds noise."""

    setting = "require-noise"
    promise = "The site answers only studies that are differentially private."

    def judge(self, evidence: bool, policy: Policy) -> Refusal | None:
        if evidence or not policy.require_noise:
            return None
        return self.refusal(
            policy,
            "it answers only studies with differential privacy. Add ⟦epsilon⟧, with ⟦bounds⟧ for each number and "
            "⟦levels⟧ for each category. That is offered for a description, for logistic, gaussian and Poisson "
            "regression, and for the additive model.",
        )


def epsilon_spent(rho: float, policy: Policy) -> float:
    """Return the epsilon of a sum of studies at the policy's delta, rounded up for showing."""
    if rho <= 0:
        return 0.0
    epsilon = epsilon_for(rho, policy.max_delta)
    if epsilon <= 0:
        return 0.0
    step = _last_digit_of(epsilon)
    return round(math.ceil(epsilon * (1 - 10 * ROUNDING) / step) * step, 12)


def largest_epsilon(spent_rho: float, delta: float, policy: Policy) -> float:
    """Return the largest epsilon that one more study could have at `delta`, rounded down. The policy has a budget."""
    budget_rho = rho_for(policy.max_epsilon, policy.max_delta)
    left = budget_rho - spent_rho
    if left <= budget_rho * _SMALLEST_SHARE_LEFT:
        return 0.0
    epsilon = epsilon_for(left + budget_rho * ROUNDING / 2, delta)
    if epsilon <= 0:
        return 0.0
    step = _last_digit_of(epsilon)
    return round(math.floor(epsilon / step) * step, 12)


def _last_digit_of(number: float) -> float:
    """Return the value of the last digit that is shown of a positive number."""
    return 10.0 ** (math.floor(math.log10(number)) + 1 - _DIGITS_SHOWN)


WITHIN_BUDGET = WithinBudget()
NOISE_REQUIRED = NoiseRequired()
