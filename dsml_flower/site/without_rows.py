"""A site that has no row for a study, or so few that it acts as if it had none.

Such a site *stands aside*: it answers every request as if its table were empty. The coordinator then cannot tell a site
with a few patients from one with none, and the study goes on without them.
"""

from dataclasses import fields, replace
from typing import Any, get_origin, get_type_hints

import numpy as np

from dsml_flower.disclosure.policy import UNRESTRICTED
from dsml_flower.disclosure.small_sites import FEW_LOOK_LIKE_NONE
from dsml_flower.protocol.messages import Request, Sums, SumsRequest
from dsml_flower.protocol.study_messages import Describe
from dsml_flower.site.site import Rows


def taking_part(request: Request, rows: Rows) -> Rows:
    """Return the rows that the site answers for: all of them, or an empty table if it stands aside."""
    policy = rows.site.policy
    table = rows.table
    if not FEW_LOOK_LIKE_NONE.stands_aside(table, policy) or _hides_in_totals(request, rows):
        return rows
    # The counts of the rows that the study left out are erased, since with the file's size they give the few that stay.
    may_tell_small_counts = policy.min_group_rows == UNRESTRICTED.min_group_rows
    origin = table.origin if may_tell_small_counts else table.origin.uncounted()
    # The findings of the checks on values are kept. They are of the whole file, and so tell nothing of the chosen rows.
    empty = replace(table.take(np.empty(0, int)), origin=origin, findings=table.findings)
    return replace(rows, table=empty, stands_aside=True)


def _hides_in_totals(request: Request, rows: Rows) -> bool:
    """Whether a site of a few patients can take part, since only masked totals will hold them."""
    if not rows.site.policy.on_totals:  # Its policy judges its own rows, whatever hides them.
        return False
    if rows.header.own_rules:  # The study has too few sites for a total to hide any.
        return False
    if isinstance(request, Describe):  # This is the first trip. No total would hide a result of the site's own.
        return not request.results_wanted
    # In later trips the site keeps to what it said in the first, which its entry in the list of sites repeats.
    return not any(peer.name == rows.site.name and peer.stands_aside for peer in rows.header.peers)


def adds_only_zeros(request: Request, rows: Rows) -> bool:
    """Whether the site has nothing to add to a masked total.

    It must still answer, since the other sites' masks cancel only with its own. `zeros_for` then takes the handler's
    place, so that no handler need cope with an empty table.
    """
    if not (isinstance(request, SumsRequest) and rows.header.peers):
        return False
    if request.counts_sites:  # The reply tells of the site itself, which may count even without a row.
        return False
    if rows.site.name in rows.header.left_out:  # It is the held-back site of a leave-one-site-out fit.
        return True
    # A site whose rules judge its own rows has already been refused, by `admit`, if it has rows but none to train on.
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
