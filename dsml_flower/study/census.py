"""Counting the patients of all sites, before any of their values is asked for."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.sizes import ENOUGH_PATIENTS, Census
from dsml_flower.disclosure.small_sites import FEW_LOOK_LIKE_NONE
from dsml_flower.protocol.census_messages import CountPatients
from dsml_flower.protocol.sites import Federation
from dsml_flower.tables.agreement.summary import Summary


class Counted(NamedTuple):
    """Over all sites."""

    census: Census
    groups: int  # under --group
    objecting_sites: int  # those that will not tell their own numbers


def with_a_row(summary: Summary) -> Summary:
    """For the draft of the schema, a small site counts as one row. Its columns may be any other site's too."""
    if summary.rows:
        return summary
    columns = tuple(replace(column, present=int(column.kind != "empty")) for column in summary.columns)
    return replace(summary, rows=1, columns=columns)


def require_some_names(summaries: Mapping[str, Summary], policy: Policy) -> None:
    """If the columns cannot be agreed and every site is small, that is the cause."""
    if not any(summary.rows for summary in summaries.values()):
        raise FEW_LOOK_LIKE_NONE.all_are_small(policy.min_group_rows)


def count_patients(sites: Federation, states: dict[str, str]) -> Counted:
    total = sites.evidence(CountPatients(parts=sites.header.split.part_count, states=states))
    census = Census(tuple(map(int, total.part_rows)), tuple(map(int, total.part_patients)))
    return Counted(census, int(total.groups[0]), int(total.objecting_sites[0]))


def require_enough_patients(census: Census, sites: Federation, policy: Policy) -> None:
    """For the fit to all rows, and for each fold's."""
    split = sites.header.split
    for held_back in ((), *((fold,) for fold in split.folds)):
        ENOUGH_PATIENTS.require_of_total(census.sizes(split, held_back), policy)


def sites_to_count(counted: Counted, sites: Federation, policy: Policy) -> tuple[str, ...]:
    """Those that are asked for their exact numbers."""
    roster = {peer.name: peer.patients for peer in sites.header.peers}
    return tuple(FEW_LOOK_LIKE_NONE.sites_that_may_tell(roster, counted.objecting_sites, policy))


def shared_out(total: int, exact: Mapping[str, int], rough: Mapping[str, int]) -> dict[str, int]:
    """An estimate for each site that has told only a `rough` number, such that all sites' add up to the `total`."""
    if not rough:
        return dict(exact)
    weights = np.array(list(rough.values())) + 1.0  # a small site has told 0
    rest = max(total - sum(exact.values()), 0)
    ends = np.rint(rest * np.cumsum(weights) / weights.sum()).astype(int)
    return dict(exact) | dict(zip(rough, np.diff(ends, prepend=0).tolist(), strict=True))
