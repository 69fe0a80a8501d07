"""Counting the patients of all sites, before any of their values is asked for.

A masked study takes this census if the rules on small numbers are for the total. A *small* site has fewer than min_cell
patients and reports 0 rows, so that it looks like an empty one. The *draft* is the schema as agreed from the names of
the columns alone.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.sizes import ENOUGH_PATIENTS, Census
from dsml_flower.disclosure.small_sites import FEW_LOOK_LIKE_NONE
from dsml_flower.methods.needs import Needs
from dsml_flower.protocol.census_messages import CountPatients
from dsml_flower.protocol.cohort_messages import Remember
from dsml_flower.protocol.sites import Federation
from dsml_flower.protocol.study_messages import Introduction
from dsml_flower.study.cohorts import count_overlaps, plan_overlaps, states_of_memories
from dsml_flower.study.earlier_result import columns_with_gaps, require_no_gaps
from dsml_flower.study.leverage import LeverageCheck
from dsml_flower.study.preparation import Preparation
from dsml_flower.tables.agreement.summary import Summary


class Counted(NamedTuple):
    """What the census has counted over all sites."""

    census: Census
    groups: int  # the patients, if a column (⟦group⟧) names them
    objecting_sites: int  # those that will not tell their own numbers


def with_a_row(summary: Summary) -> Summary:
    """Return the summary for the draft, in which a small site counts as one row.

    Its columns may be other sites' too, so they must not seem empty.
    """
    if summary.rows:
        return summary
    columns = tuple(replace(column, present=int(column.kind != "empty")) for column in summary.columns)
    return replace(summary, rows=1, columns=columns)


def require_some_names(summaries: Mapping[str, Summary], policy: Policy) -> None:
    """Raise if every site is small, which is then why the columns cannot be agreed."""
    if not any(summary.rows for summary in summaries.values()):
        raise FEW_LOOK_LIKE_NONE.all_are_small(policy.min_group_rows)


def take_census(
    sites: Federation,
    introductions: Mapping[str, Introduction],
    needs: Needs,
    policy: Policy,
    leverage: LeverageCheck | None,
    preparation: Preparation,
) -> tuple[Counted, Remember | None]:
    """Make one trip under the draft schema, for all that must be judged before a value is asked for.

    Return the counts, and the request that takes the overlaps with earlier studies back to the sites.
    """
    options = sites.header.options
    plan = plan_overlaps(introductions, sites, needs, policy, preparation)
    jobs: dict[str, Callable[[Federation], Any]] = {  # Each asks one `CensusRequest`.
        "overlaps": partial(count_overlaps, plan, introductions),
        # This follows the overlaps, so that a site places its rows in its memory only once.
        "patients": partial(_count_patients, states=states_of_memories(introductions)),
    }
    if leverage is not None:
        jobs["leverage"] = leverage.census_job
    if options.cohort is not None:
        jobs["gaps"] = columns_with_gaps
    results = dict(zip(jobs, sites.together([(sites.schema, job) for job in jobs.values()]), strict=True))
    counted = results["patients"]
    _require_enough_patients(counted.census, sites, policy)
    require_no_gaps(results.get("gaps", []), options, policy)
    return counted, results["overlaps"]


def _count_patients(sites: Federation, states: dict[str, str]) -> Counted:
    """Total the rows and the patients of each part. `states` are those of the sites' memories of earlier studies."""
    total = sites.evidence(CountPatients(parts=sites.header.split.part_count, states=states))
    census = Census(tuple(map(int, total.part_rows)), tuple(map(int, total.part_patients)))
    return Counted(census, int(total.groups[0]), int(total.objecting_sites[0]))


def _require_enough_patients(census: Census, sites: Federation, policy: Policy) -> None:
    """Require enough patients for the fit to all rows, and for each fold's."""
    split = sites.header.split
    ENOUGH_PATIENTS.require_of_total(census.sizes(split, ()), policy)
    for fold in split.folds:
        ENOUGH_PATIENTS.require_of_total(census.sizes(split, (fold,)), policy)


def sites_to_count(counted: Counted, sites: Federation, policy: Policy) -> tuple[str, ...]:
    """Return the sites that are asked for their exact numbers of rows and patients."""
    patients_by_site = {peer.name: peer.patients for peer in sites.header.peers}
    return tuple(FEW_LOOK_LIKE_NONE.sites_that_may_tell(patients_by_site, counted.objecting_sites, policy))


def shared_out(total: int, exact: Mapping[str, int], rough: Mapping[str, int]) -> dict[str, int]:
    """Return each site's number, with estimates in place of the `rough` ones such that all add up to the `total`.

    For a total of 100, with 40 exact at one site and rough sizes of 9 and 19 at two others, those get 20 and 40.
    """
    if not rough:
        return dict(exact)
    weights = np.array(list(rough.values())) + 1.0  # A small site has told 0.
    remainder = max(total - sum(exact.values()), 0)
    # Rounding the running sum, and not each share, keeps the total exact.
    running_sums = np.rint(remainder * np.cumsum(weights) / weights.sum()).astype(int)
    estimates = np.diff(running_sums, prepend=0).tolist()
    return dict(exact) | dict(zip(rough, estimates, strict=True))
