"""What two imputations differ by is never the rows of a few patients.

Two completed tables differ only in the cells that were drawn. So the difference of their X'X, in the line of an imputed
column, is a weighted sum of the rows that lack it. One such row can be read off, and many imputations give the span of
fewer rows than the model has columns. A level's line differs by just the patients who moved into or out of it.

Sparse gaps are therefore hidden among observed cells, which a site secretly *sets aside* and imputes too. Some are the
same in every imputation, so that no average over imputations leaves a few patients. The others are chosen afresh for
each, so that the pooled estimate still rests on their values, and only its standard error grows.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from dsml_flower.disclosure.flow_of_rows import Count
from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rule import Limit, Refusal, Rule
from dsml_flower.disclosure.sizes import NARROW_HESSIAN, Hessian, Sizes
from dsml_flower.disclosure.small_counts import is_few
from dsml_flower.support.text import quoted

Share = Annotated[float, Field(ge=0, le=1)]
_MAX_SHARE_AFRESH = 1 / 3  # Beyond this, the standard errors would be over 15% too wide.


@dataclass(frozen=True)
class SetAside:
    """The shares of a site's patients whose observed value of one column is imputed too."""

    always: Share = 0.0
    afresh: Share = 0.0


class ColumnGaps(NamedTuple):
    """One column's patients, at one site or over all of them."""

    name: str
    patients: int
    lacking: int
    smallest_group: int  # of its levels, and of the cells and stretches of its terms; or all who have a value
    width: int  # of the imputation's X'X


class HiddenGaps(Rule):
    setting = "min-group-rows"
    promise = "Where few patients lack a value, others' values are secretly imputed too, so that no sum shows them."

    def set_aside(self, gaps: ColumnGaps, policy: Policy) -> SetAside:
        """Return what hides one column's gaps."""
        min_cell = policy.min_group_rows
        if min_cell == 1 or not gaps.lacking:
            return SetAside()
        always = min(min_cell / gaps.patients, 1.0) if gaps.lacking < min_cell else 0.0
        of_the_gaps = Hessian(gaps.width, Sizes(gaps.lacking, gaps.lacking, None, None))
        # On average, each imputation is to draw the values of `min_cell` patients in the smallest group.
        shortfall = min_cell / max(gaps.smallest_group, 1) - gaps.lacking / gaps.patients
        if shortfall <= 0 and NARROW_HESSIAN.allows(of_the_gaps, policy):
            return SetAside(always)
        return SetAside(always, min(max(shortfall, _least_share(gaps, policy)), _MAX_SHARE_AFRESH))

    def for_own_figures(self, own: ColumnGaps, in_total: SetAside, policy: Policy) -> SetAside:
        """Return what a site sets aside so that it may give figures of its own, unless it is too small for that."""
        least = _least_share(own, policy)
        draws_any = own.lacking > 0 or in_total != SetAside()
        if policy.min_group_rows == 1 or not draws_any or least > _MAX_SHARE_AFRESH:
            return SetAside()
        return SetAside(afresh=least) if own.lacking < least * own.patients else SetAside()

    def allows_own_figures(self, imputed_patients: Sequence[int], width: int, policy: Policy) -> bool:
        """Whether a site may give figures of its own completed rows, in which no other site's gaps hide its own."""
        if policy.min_group_rows == 1:
            return True
        return not is_few(np.array(imputed_patients), max(width, policy.min_group_rows)).any()

    def told_by_a_site(self, lacking: np.ndarray, patients: int, min_cell: int) -> tuple[np.ndarray, np.ndarray]:
        """Return, by column, the patients with a gap as a site may count them, and whether it left a few uncounted."""
        is_uncounted = is_few(lacking, min_cell)
        told = np.where(is_few(patients - lacking, min_cell), patients, lacking)
        return np.where(is_uncounted, 0, told), is_uncounted

    def shown(self, lacking: int, is_partial: bool, policy: Policy) -> Count:
        """Return what a report may say of the patients who lack a column."""
        if lacking < policy.min_group_rows and policy.min_group_rows > 1:
            return Count(0, is_exact=False)
        return Count(lacking, is_exact=not is_partial)

    def rounded(self, incomplete: int, min_cell: int) -> int:
        """Round down the patients who lack any value. Beside each column's count, the number would give overlaps."""
        step = 1 if min_cell == 1 else 2 * min_cell
        return step * math.floor(incomplete / step)


def _least_share(gaps: ColumnGaps, policy: Policy) -> float:
    """Return the fewest patients to set aside afresh, as a share. The sum of their values follows from the totals."""
    return max(gaps.width, 2 * policy.min_group_rows) / gaps.patients


class EnoughObserved(Limit[ColumnGaps]):
    setting = "min-rows"
    promise = "A column is imputed only from the values of at least this many patients."

    def judge(self, evidence: ColumnGaps, policy: Policy) -> Refusal | None:
        if evidence.patients - evidence.lacking >= policy.min_rows:
            return None
        return self.refusal(
            policy,
            f"fewer patients than that have a value of {quoted(evidence.name)}, so it cannot be imputed. Leave it out "
            "(⟦drop⟧, ⟦formula⟧).",
        )


HIDDEN_GAPS = HiddenGaps()
ENOUGH_OBSERVED = EnoughObserved()
