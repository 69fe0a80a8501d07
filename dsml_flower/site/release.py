"""The rules that the gate applies to a reply, by what its fields declare.

A site has *rules for the total* (`on_totals`) if its policy lets the rules on small numbers be judged on a masked total
over all sites. Otherwise it has *own rules*, which judge its own rows.
"""

import math

import numpy as np

from dsml_flower.disclosure.consent import NO_WHOLE_ROWS, RowsInReply
from dsml_flower.disclosure.fellows import ENOUGH_SITES
from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rare_values import NO_RARE_VALUES
from dsml_flower.disclosure.sizes import ENOUGH_PATIENTS, NARROW_HESSIAN, Hessian
from dsml_flower.disclosure.small_counts import NO_SMALL_COUNTS
from dsml_flower.protocol.declarations import MASKABLE, Kind, declarations, kinds_of, summed_fields
from dsml_flower.protocol.messages import Reply, Sums, numbers_disclosed, patient_counts
from dsml_flower.protocol.score_messages import Evaluation, ScoreTotals
from dsml_flower.protocol.study_messages import Introduction
from dsml_flower.protocol.total_messages import ColumnTotals
from dsml_flower.site.admission import sizes_in_total
from dsml_flower.site.answers.leverage import require_hidden_site_effects, require_no_patient_stands_out
from dsml_flower.site.row_search import rows_in
from dsml_flower.site.site import Rows


def release(reply: Reply, rows: Rows) -> np.ndarray:
    """Raise unless the reply may leave. Return the positions of the table's rows that it holds."""
    policy = rows.site.held_back_policy if isinstance(reply, Evaluation | ScoreTotals) else rows.site.policy
    is_masked = bool(rows.header.peers) and isinstance(reply, Sums)
    for_the_total = rows.on_totals and is_masked
    declares_rows = "rows" in kinds_of(type(reply))
    in_the_clear = _kinds_in_the_clear(reply, is_masked)

    NO_WHOLE_ROWS.require(RowsInReply(declared=declares_rows), policy)
    if _holds_clear_sums(reply, in_the_clear):
        ENOUGH_SITES.require(1, policy)  # A sum in the clear is a total over one site.
    if in_the_clear & {"results", "rows"}:
        ENOUGH_PATIENTS.require(rows.sizes, policy)
    if not for_the_total:
        NO_SMALL_COUNTS.require(patient_counts(reply), policy)
    _require_safe_hessians(reply, rows, policy, for_the_total)
    if rows.on_totals:
        require_hidden_site_effects(kinds_of(type(reply)), rows)
    else:
        require_no_patient_stands_out(kinds_of(type(reply)), rows)

    # A declaration can be wrong, so the reply is searched for rows too, but for those sent while columns are agreed.
    if isinstance(reply, Introduction | ColumnTotals) or not len(rows.training_indices):
        return np.empty(0, int)
    row_indices = rows.training_indices[rows_in(reply, rows)]
    if row_indices.size:
        NO_WHOLE_ROWS.require(RowsInReply(declared=declares_rows, found=True), rows.site.policy)
    return row_indices


def _kinds_in_the_clear(reply: Reply, is_masked: bool) -> set[Kind]:
    """Return the kinds of disclosure that the reply's fields declare, if they are neither masked nor empty."""
    hidden = summed_fields(type(reply)) if is_masked else []
    kinds = set[Kind]()
    for name, declared in declarations(type(reply)).items():
        value = getattr(reply, name)
        is_empty = value is None or (isinstance(value, tuple) and not value)
        if name not in hidden and not is_empty:
            kinds.update(declaration.kind for declaration in declared)
    return kinds


def _holds_clear_sums(reply: Reply, in_the_clear: set[Kind]) -> bool:
    """Whether the reply holds, unmasked, any sum that could have been masked."""
    clear_sums = in_the_clear.intersection(MASKABLE)
    if "means" in kinds_of(type(reply)):
        clear_sums.discard("counts")  # cluster means cannot be masked, and must come with their counts
    return bool(clear_sums)


def _require_safe_hessians(reply: Reply, rows: Rows, policy: Policy, for_the_total: bool) -> None:
    """Refuse a Hessian that has too many columns for its patients, or a level or term that only a few have."""
    for declared, matrix in numbers_disclosed(reply):
        if declared.kind != "hessians":
            continue
        is_square = matrix.ndim == 2 and len(matrix) == matrix.shape[1]
        # A column whose diagonal entry is 0 holds nothing. Any other shape counts as the square of as many entries.
        n_columns = np.count_nonzero(matrix.diagonal()) if is_square else math.isqrt(matrix.size)
        if for_the_total and is_square:
            n_columns = len(matrix)  # the same at every site, or a refusal would tell which of them have rows
        if declared.is_stack and matrix.ndim == 3:
            n_columns = max(matrix.shape[1:])
        sizes = sizes_in_total(rows.header) if for_the_total else rows.sizes
        NARROW_HESSIAN.require(Hessian(int(n_columns), sizes), policy)
        if rows.min_cell > 1:  # under rules for the total, the coordinator has judged that
            NO_RARE_VALUES.require(rows.support, policy)
