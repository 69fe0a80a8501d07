"""A site's part of the census, and whether it will tell its own numbers afterwards.

The census is the masked trip that counts the patients of all sites. A site has *rules for the total* (`on_totals`) if
its policy lets the rules on small numbers be judged on a masked total over all sites. Otherwise it has *own rules*,
which judge its own rows.
"""

import numpy as np

from dsml_flower.disclosure.sizes import Census
from dsml_flower.disclosure.small_sites import FEW_LOOK_LIKE_NONE
from dsml_flower.protocol.census_messages import CountPatients, Headcount, OwnSize
from dsml_flower.site.cohorts.guard import may_tell_own_size, require_state
from dsml_flower.site.handlers import handles
from dsml_flower.site.site import Rows


@handles(CountPatients)
def count_patients(request: CountPatients, rows: Rows) -> Headcount:
    """Return the site's rows and patients in each part, and whether it objects to telling its own number of rows."""
    census = Census.of(rows.table, rows.parts, rows.split)
    objects = objects_to_telling(rows)
    # Whether it objects depends on its memory of earlier studies, which must still be as the request says. That is
    # checked afterwards, so that no change can come between the check and the answer.
    require_state(request.states, rows)
    return Headcount(
        rows=rows.table.n_rows,
        part_rows=np.array(census.rows),
        part_patients=np.array(census.patients),
        groups=np.array([_groups_in(rows) or 0]),
        objecting_sites=np.array([int(objects)]),
    )


def objects_to_telling(rows: Rows) -> bool:
    """Whether the site's exact number of rows, alone or beside another that is known, could show a few patients."""
    if not rows.on_totals or rows.stands_aside:
        return False  # its first reply has told it
    policy = rows.site.policy
    reasons = [
        FEW_LOOK_LIKE_NONE.is_small(rows.table, policy),
        FEW_LOOK_LIKE_NONE.is_small(rows.training, policy),  # without the rows of a class that no site named
        not may_tell_own_size(rows),  # it differs by a few patients from an earlier study's
    ]
    return any(reasons)


def own_size(rows: Rows) -> OwnSize | None:
    """Return the site's number of training rows and of groups, unless it objects to telling them."""
    if objects_to_telling(rows):
        return None
    return OwnSize(len(rows.training_indices), _groups_in(rows))


def _groups_in(rows: Rows) -> int | None:
    """Count the clusters of ⟦group⟧ among the training rows, or return None if the study has none."""
    groups = rows.table.groups
    return None if groups is None else len(np.unique(groups[rows.training_indices]))
