"""Which studies a comparison can make."""

from collections.abc import Sequence
from typing import Any

from dsml_flower.families import Family, family_named, settings_of_families
from dsml_flower.methods.base import Method
from dsml_flower.study.settings import Study
from dsml_flower.support.errors import InputError

# A saved study.toml may have these, and no baseline could heed them.
_ONLY_FOR_FIT = ("against", "effect", "impute", "propensity")
_SOME_CLASSES = 3


def _has_baselines(family: Family) -> bool:
    """The baselines fit no parameter beside the coefficients, such as a threshold or theta."""
    return family.suits_classifiers or not (family.predicts_classes or family.n_extra(_SOME_CLASSES))


def require_comparable(study: Study) -> None:
    if study.cv == "sites":
        raise InputError("compare scores each site alone too, so it cannot take ⟦cv=sites⟧. Use fit.")
    if not _has_baselines(family_named(study.family)):
        suitable = ", ".join(settings_of_families(_has_baselines))
        raise InputError(f"compare has no baselines for ⟦family={study.family}⟧. Use fit, or one of: {suitable}.")
    for name in _ONLY_FOR_FIT:
        if getattr(study, name) is not None:
            raise InputError(f"compare cannot take ⟦{name}⟧, which its baselines would not heed. Use fit.")
    if study.column_options().formulas().all_random():
        raise InputError("compare cannot take a ⟦formula⟧ with a random term, which its baselines lack. Use fit.")
    if study.baseline == "shared":
        raise InputError("compare gives each site its own baseline hazard, so it cannot take ⟦baseline=shared⟧.")


def all_suit(strategies: Sequence[str | Method], study: Study) -> bool:
    """Return whether each of these strategies fits the study's family."""
    methods = [
        given if isinstance(given, Method) else study.having(strategy=given).make_method() for given in strategies
    ]
    return all(method.needs().suits(family_named(study.family)) for method in methods)


def family_among(strategies: Sequence[Any], of_the_study: str | None) -> str | None:
    """Return the family that the study, or a strategy that was given as an object, names."""
    held = [strategy.settings_for_the_study().get("family") for strategy in strategies if isinstance(strategy, Method)]
    families = sorted({family for family in (of_the_study, *held) if family is not None})
    if len(families) > 1:
        raise InputError(f"A comparison has one ⟦family⟧, and this one names {' and '.join(families)}.")
    return families[0] if families else None
