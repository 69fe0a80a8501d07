"""A site that has no row for a study, or so few that it acts as if it had none."""

from dataclasses import fields, replace
from typing import Any, get_origin, get_type_hints

import numpy as np

from dsml_flower.disclosure.policy import UNRESTRICTED
from dsml_flower.disclosure.small_sites import FEW_LOOK_LIKE_NONE
from dsml_flower.protocol.messages import Request, Sums, SumsRequest
from dsml_flower.protocol.study_messages import Describe
from dsml_flower.site.site import Rows


def taking_part(request: Request, rows: Rows) -> Rows:
    """The rows that the site answers for. If it stands aside, these are none."""
    policy = rows.site.policy
    table = rows.table
    if not FEW_LOOK_LIKE_NONE.stands_aside(table, policy) or _hides_in_totals(request, rows):
        return rows
    tells_everything = policy.min_group_rows == UNRESTRICTED.min_group_rows
    origin = table.origin if tells_everything else table.origin.uncounted()
    empty = replace(table.take(np.empty(0, int)), origin=origin, findings=table.findings)
    return replace(rows, table=empty, stands_aside=True)


def _hides_in_totals(request: Request, rows: Rows) -> bool:
    """Whether a site of a few patients can take part, since only masked totals will hold them."""
    if not rows.site.policy.on_totals or rows.header.own_rules:
        return False
    if isinstance(request, Describe):
        return not request.results_wanted
    return not any(peer.name == rows.site.name and peer.stands_aside for peer in rows.header.peers)


def adds_only_zeros(request: Request, rows: Rows) -> bool:
    """Whether the site has nothing to add to a masked total.

    The other sites' pads cancel only with this one's, so it must answer, and the handler is spared the case.
    """
    if not (isinstance(request, SumsRequest) and rows.header.peers):
        return False
    if request.counts_sites:
        return False
    if rows.site.name in rows.header.left_out:
        return True
    return rows.table.n_rows == 0 or (rows.on_totals and len(rows.training_indices) == 0)


def zeros_for(request: SumsRequest, rows: Rows) -> Sums:
    """Return the reply of a site without rows: zeros in each sum, and nothing in any other field."""
    shapes = request.shapes(rows.schema)
    hints = get_type_hints(request.answer)
    values: dict[str, Any] = {}
    for field in fields(request.answer):
        if field.name in shapes:
            values[field.name] = np.zeros(shapes[field.name])
        else:
            values[field.name] = () if get_origin(hints[field.name]) is tuple else None
    reply: Sums = request.answer(**values | {"rows": 0})
    return reply
