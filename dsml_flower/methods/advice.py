"""What the sites' sizes and class counts say about a strategy before it runs."""

import numpy as np

from dsml_flower.evaluation.class_mix import excess, is_uneven
from dsml_flower.protocol.sites import Federation
from dsml_flower.support.notices import Notice

_LONG_SECONDS = 300
_MULTIPLY_ADDS_PER_SECOND = 3e10  # of one core; only the order of magnitude matters
_COST_OF_A_KERNEL_COLUMN = 2.5  # in multiply-adds, with the solver's own work on each value
_OVERHEAD_OF_A_KERNEL_VALUE = 20  # in columns


def class_rows(sites: Federation) -> np.ndarray:
    """Return the rows of each class over all sites, without the counts that are withheld."""
    return sites.totals.class_rows[sites.header.fold] if sites.totals else _class_counts(sites).sum(axis=0)


def mixes_differ(sites: Federation) -> bool:
    """Return whether the shares of the classes differ widely between the sites."""
    if sites.totals:
        return is_uneven(sites.totals.excess, sites.totals.class_rows[None])
    pooled = class_rows(sites)
    return is_uneven(sum(excess(site_counts, pooled) for site_counts in _class_counts(sites)), pooled)


def _class_counts(sites: Federation) -> np.ndarray:
    """Return the rows by site and class. A withheld count is 0."""
    classes = sites.outcome.names
    return np.array([[member.class_counts.get(name) or 0 for name in classes] for member in sites.members.values()])


def svm_fitting_work(sites: Federation) -> float:
    """Return the number of kernel values that the sites compute to fit an SVM each."""
    return sum(float(member.n_rows) ** 2 for member in sites.members.values())


def long_kernel_job(sites: Federation, kernel_values: float) -> list[Notice]:
    """Return a warning if fits of so many kernel values each may take very long."""
    one_fit = kernel_values * _COST_OF_A_KERNEL_COLUMN * (sites.design.width + _OVERHEAD_OF_A_KERNEL_VALUE)
    return long_job(one_fit * times_fitted(sites), "⟦strategy=landmark-svm⟧ would not.")


def times_fitted(sites: Federation) -> int:
    """Return how often the model is fitted: on all rows, and without each fold or site that is held back."""
    split = sites.header.split
    return 1 + len(split.folds) + (len(sites.names) if split.by_site else 0)


def long_job(multiply_adds: float, remedy: str) -> list[Notice]:
    """Return a warning if so much arithmetic may take very long."""
    seconds = multiply_adds / _MULTIPLY_ADDS_PER_SECOND
    if seconds < _LONG_SECONDS:
        return []
    span = f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:,.0f} hours"
    return [Notice.general(f"This may take very long: in the order of {span} of one core. {remedy}")]
