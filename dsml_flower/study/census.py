"""Counting the patients of all sites, before any of their values is asked for."""

from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.sizes import ENOUGH_PATIENTS, Census
from dsml_flower.federation.census_messages import CountPatients
from dsml_flower.federation.sites import Federation


def count_patients(sites: Federation) -> Census:
    total = sites.total(CountPatients(parts=sites.header.split.part_count))
    return Census(tuple(map(int, total.part_rows)), tuple(map(int, total.part_patients)))


def require_enough_patients(census: Census, sites: Federation, policy: Policy) -> None:
    """For the fit to all rows, and for each fold's."""
    split = sites.header.split
    for held_back in ((), *((fold,) for fold in split.folds)):
        ENOUGH_PATIENTS.require_of_total(census.sizes(split, held_back), policy)
