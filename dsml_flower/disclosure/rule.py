"""What a rule is: a promise to the patients, the setting that tunes it, and the code that keeps it."""

from abc import ABC, abstractmethod
from typing import ClassVar, Generic, Protocol, TypeVar

import numpy as np

from dsml_flower.disclosure.policy import Policy
from dsml_flower.support.errors import RunError
from dsml_flower.tables.rows.splitting import Split
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Table

Evidence = TypeVar("Evidence")


class Refusal(RunError):
    """A site's refusal to answer.

    `rule` names the setting for the audit log. Neither it nor `why` may hold a cell's value or a small count.
    """

    def __init__(self, rule: str, why: str) -> None:
        super().__init__(f"its policy refuses this ({rule}): {why}")
        self.rule = rule
        self.why = why


class Rule:
    """Either a `Limit`, which stops a study, or a rule that withholds a figure and lets the study go on."""

    setting: ClassVar[str]  # its key in the [policy] table of a site.toml
    promise: ClassVar[str]  # one sentence, for a data protection officer


class Limit(Rule, ABC, Generic[Evidence]):
    """A rule that stops a study, on some evidence such as a count.

    The gate, the coordinator's check of a total, `check` and a request all call the same `judge`.
    """

    @abstractmethod
    def judge(self, evidence: Evidence, policy: Policy) -> Refusal | None:
        """Return the refusal, or None if the evidence meets the rule. It is one site's, or the total over the sites."""

    def require(self, evidence: Evidence, policy: Policy) -> None:
        refusal = self.judge(evidence, policy)
        if refusal is not None:
            raise refusal

    def allows(self, evidence: Evidence, policy: Policy) -> bool:
        return self.judge(evidence, policy) is None

    def refusal(self, policy: Policy, why: str) -> Refusal:
        return Refusal(policy.stated(self.setting), why)


class StudyRows(Protocol):
    """One site's rows, as one job of a study uses them."""

    @property
    def table(self) -> Table: ...

    @property
    def schema(self) -> Schema: ...

    @property
    def split(self) -> Split: ...

    @property
    def parts(self) -> np.ndarray:
        """The part of the split that each row of the table is in."""

    @property
    def training_indices(self) -> np.ndarray:
        """The positions of the job's training rows."""

    @property
    def parts_laid_bare(self) -> list[np.ndarray]:
        """Masks of the rows whose sums follow from this job's and the others'. The fit to all rows has none."""

    @property
    def min_cell(self) -> int:
        """The fewest of the site's own patients that may stand behind its part of a sum."""

    @property
    def training(self) -> Table: ...


class LimitOnRows(Limit[Evidence]):
    """A limit whose evidence is counted in a site's rows."""

    @abstractmethod
    def measure(self, rows: StudyRows) -> Evidence:
        """Counts that can be added over the sites."""
