"""What two imputations differ by is never the rows of a few patients.

Two completed tables differ only in the cells that were drawn. So the difference of their X'X, in the line of an imputed
column, is a weighted sum of the rows that lack it. One such row can be read off, and many imputations give the span of
fewer rows than the model has columns. A level's line differs by just the patients who moved into or out of it, and an
interaction's by just those of one *cell*: a combination of the levels that the column is crossed with.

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
# The patients whom an imputation is to change in any line of X'X, on average and as a multiple of `min-group-rows`.
# With 5 patients, one study in 16 has an imputation that changes none and another that changes just one.
_CHANGES_WANTED = 2.0
_LEAST_CHANGES = 1.3


@dataclass(frozen=True)
class SetAside:
    """The shares of a site's patients whose observed value of one column is imputed too."""

    always: Share = 0.0
    afresh: Share = 0.0


class Cell(NamedTuple):
    patients: int
    lacking: int


class ColumnGaps(NamedTuple):
    """One column's patients, at one site or over all of them."""

    name: str
    patients: int
    lacking: int
    smallest_group: int  # of its levels, and of the cells and stretches of its terms; or all who have a value
    width: int  # of the imputation's X'X
    cells: tuple[Cell, ...] = ()  # of its interactions, if they have patients

    @property
    def least_share_lacking(self) -> float:
        return min(cell.lacking / cell.patients for cell in (Cell(self.patients, self.lacking), *self.cells))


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
        shortfall = _share_to_change(_CHANGES_WANTED * min_cell, gaps, min_cell)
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


def _share_to_change(changes: float, gaps: ColumnGaps, min_cell: int) -> float:
    """Return the share to set aside afresh, so that an imputation changes so many patients in each line of X'X."""
    # A group loses its members who are set aside, and gains about as many and its share of the gaps.
    for_groups = (changes / max(gaps.smallest_group, 1) - gaps.least_share_lacking) / 2
    for_cells = [(changes - cell.lacking) / cell.patients for cell in gaps.cells if cell.lacking < min_cell]
    return max([for_groups, *for_cells])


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


class EnoughToHideAmong(Limit[ColumnGaps]):
    setting = "min-group-rows"
    promise = "A column is not imputed if one of its levels or interactions has too few patients to hide a drawn value."

    def judge(self, evidence: ColumnGaps, policy: Policy) -> Refusal | None:
        min_cell = policy.min_group_rows
        if min_cell == 1 or _share_to_change(_LEAST_CHANGES * min_cell, evidence, min_cell) <= _MAX_SHARE_AFRESH:
            return None
        return self.refusal(
            policy,
            f"a level of {quoted(evidence.name)}, or a part of its interaction or spline, has so few patients that two "
            "imputations could differ there by one patient's row. Merge levels (⟦recode⟧), make ⟦formula⟧ simpler, "
            "or leave out the rows that lack it (⟦required⟧).",
        )


HIDDEN_GAPS = HiddenGaps()
ENOUGH_TO_HIDE_AMONG = EnoughToHideAmong()
ENOUGH_OBSERVED = EnoughObserved()
