"""The families of regression. Code elsewhere asks a `Family` what it needs to know, and never tests its name.

The descriptions here import neither NumPy nor any table, since `--help` reads them. The derivatives are in
`likelihoods/`, which a family imports when a site first fits it.
"""

from dsml_flower.families.base import Family, FitTotals, OutcomeBound
from dsml_flower.families.binomial import Binomial
from dsml_flower.families.cox import Cox
from dsml_flower.families.fine_gray import FineGray
from dsml_flower.families.gaussian import Gaussian
from dsml_flower.families.negative_binomial import NegativeBinomial
from dsml_flower.families.ordinal import Ordinal
from dsml_flower.families.poisson import Poisson
from dsml_flower.families.register import (
    family_names,
    register_family,
    registered_family,
    settings_of_families,
    unregister_family,
)

__all__ = [
    "ADDITIVE_FAMILIES",
    "BUILT_IN_FAMILIES",
    "DEFAULT_FOR_CLASSES",
    "DEFAULT_FOR_MEASUREMENTS",
    "Family",
    "FitTotals",
    "OutcomeBound",
    "family_named",
    "family_names",
    "register_family",
    "settings_of_families",
    "unregister_family",
]

register_family(Binomial)
register_family(Gaussian)
register_family(Poisson)
register_family(NegativeBinomial)
register_family(Ordinal)
register_family(Cox)
register_family(FineGray)

BUILT_IN_FAMILIES = family_names()
DEFAULT_FOR_CLASSES = Binomial.name
DEFAULT_FOR_MEASUREMENTS = Gaussian.name
ADDITIVE_FAMILIES = (Binomial.name, Gaussian.name, Poisson.name, Cox.name)  # Those that an additive model fits.


def family_named(name: str | None) -> Family:
    """Return the family of this name, or raise InputError. A study that names none predicts classes."""
    return registered_family(DEFAULT_FOR_CLASSES if name is None else name)
