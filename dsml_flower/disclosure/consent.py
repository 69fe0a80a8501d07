"""What an operator has to allow in so many words: each column, and whole rows."""

from collections.abc import Sequence
from typing import NamedTuple

from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rule import Limit, Refusal
from dsml_flower.support.text import listed
from dsml_flower.tables.names import column_key


class AllowedColumns(Limit[Sequence[str]]):
    setting = "allowed-columns"
    promise = "A study reads only the columns that the site allows."

    def judge(self, evidence: Sequence[str], policy: Policy) -> Refusal | None:
        if policy.allowed_columns == "all":
            return None
        allowed = {column_key(name) for name in policy.allowed_columns}
        barred = [name for name in evidence if column_key(name) not in allowed]
        if not barred:
            return None
        return self.refusal(
            policy, f"the study uses {listed(barred)}. Leave them out with ⟦drop⟧, or ask the operator to allow them."
        )


class RowsInReply(NamedTuple):
    declared: bool = False  # the type of the reply says that it holds rows
    found: bool = False  # a search of the reply came upon some


class NoWholeRows(Limit[RowsInReply]):
    setting = "allow-rows"
    promise = "No patient's row leaves the site."

    def judge(self, evidence: RowsInReply, policy: Policy) -> Refusal | None:
        if policy.allow_rows:
            return None
        if evidence.declared:
            return self.refusal(
                policy,
                "it is asked for rows (support vectors are training rows). Use ⟦row_free=True⟧ (with dsvm or "
                "ensemble-svm) or ⟦strategy=landmark-svm⟧, or ask for the operator's consent: allow-rows = true in "
                "site.toml, or Policy(allow_rows=True).",
            )
        if evidence.found:
            return self.refusal(policy, "its reply holds training rows, though it declares none.")
        return None


ALLOWED_COLUMNS = AllowedColumns()
NO_WHOLE_ROWS = NoWholeRows()
