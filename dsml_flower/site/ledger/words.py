"""A site's privacy budget, and what a study would cost of it, in words that its operator can weigh."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from dsml_flower.disclosure.budget import WITHIN_BUDGET, Cost, epsilon_spent, largest_epsilon
from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.privacy.accounting import rho_for
from dsml_flower.site.ledger.records import Entry, rho_of
from dsml_flower.site.ledger.statement import Statement
from dsml_flower.support.text import quoted

EXACT_REQUEST = "It adds NO NOISE, so your privacy budget does not cover it, or bound what it shows."
_MOST_RIGHT_GUESSES = 99  # of 100. Beyond that, the guarantee says next to nothing.


class Price(NamedTuple):
    """The privacy of one study."""

    epsilon: float
    delta: float

    @property
    def rho(self) -> float:
        return rho_for(self.epsilon, self.delta)


def balances(budget: Mapping[str, Any]) -> Iterator[str]:
    """Yield a sentence for each table of a `Statement.as_dict`."""
    for table in budget["tables"]:
        opening = f"Table {quoted(table['table'])} has spent"
        limit = "" if budget["max_epsilon"] is None else f" of {budget['max_epsilon']:g}"
        if not table["studies"]:
            yield f"{opening} nothing of its epsilon{limit}." if limit else f"{opening} nothing."
            continue
        n_studies = len(table["studies"])
        studies = "1 private study" if n_studies == 1 else f"{n_studies:,} private studies"
        spent = f"{opening} epsilon {table['epsilon_spent']:g}{limit} at delta {budget['max_delta']:g}, in {studies}."
        left = table["largest_epsilon_left"]
        yield spent if left is None else f"{spent} {_what_is_left(left)}"


def cost_in_words(price: Price, table: str, entries: Sequence[Entry], policy: Policy) -> str:
    """Say what a study would add to a table's spending, what would remain, and what that means for a patient."""
    before = rho_of(entries)
    rho = price.rho
    after = epsilon_spent(before + rho, policy)
    sentences = [f"Epsilon {price.epsilon:g} at delta {price.delta:g}."]
    change = f"Table {quoted(table)} would go from {epsilon_spent(before, policy):g} to {after:g}"
    if not policy.has_budget:
        sentences.append(f"{change}, and has NO LIMIT (max-epsilon).")
    elif WITHIN_BUDGET.allows(Cost(before, rho, policy.max_delta), policy):
        share = rho / rho_for(policy.max_epsilon, policy.max_delta)
        sentences.append(f"{change} of its lifelong {policy.max_epsilon:g}.")
        sentences.append(f"This study takes {_percent(share)} of the budget, as costs grow about as epsilon squared.")
        sentences.append(_what_is_left(largest_epsilon(before + rho, policy.max_delta, policy), "would be"))
    else:
        sentences.append(f"{change}, which is OVER its lifelong {policy.max_epsilon:g}.")
    sentences.append(meaning_of(after, policy.max_delta))
    return " ".join(sentences)


def refusal_in_words(price: Price, table: str, statement: Statement) -> str:
    """Say why the site's ledger would stop a new study, or return an empty text."""
    if statement.fault:
        return statement.fault
    policy = statement.policy or Policy()
    refusal = WITHIN_BUDGET.judge(Cost(rho_of(statement.tables[table]), price.rho, price.delta), policy)
    if refusal is None:
        return ""
    return f"under {refusal.rule}, {refusal.why} Only a repeat from stored replies is free."


def meaning_of(epsilon: float, delta: float) -> str:
    """Say how often the best guess at a patient's membership can be right, at even odds (Kairouz and others, 2015)."""
    odds_against = math.exp(-epsilon)
    n_right = math.ceil(100 * (1 + delta * odds_against) / (1 + odds_against))
    if n_right > _MOST_RIGHT_GUESSES:
        return "At that level, the noise promises next to nothing about who is in the table."
    return (
        "With all its private studies in hand, a guess whether someone is in the table could then be right at most "
        f"{n_right} times in 100, where a coin is right 50."
    )


def _what_is_left(epsilon: float, verb: str = "is") -> str:
    if not epsilon:
        return f"Nothing {verb} left."
    return f"Enough {verb} left for one study at epsilon {epsilon:g}, or for several smaller ones."


def _percent(share: float) -> str:
    return "under 1%" if share < 0.01 else f"{share:.0%}"
