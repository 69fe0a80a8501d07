"""The settings and families that a formula's random terms cannot be combined with."""

from dsml_flower.families import family_named, settings_of_families
from dsml_flower.methods.regression.settings import RegressionSettings
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import printable, quoted
from dsml_flower.tables.options import ColumnOptions

_RANDOM_TERM = "A random term, such as (1 | site),"
SAMPLING_WEIGHTS = (
    f"{_RANDOM_TERM} cannot be combined with sampling weights, and the ⟦weights⟧ are not all whole numbers. A mixed "
    "model would need a weight for each group too."
)


def require_suited_to_random_terms(settings: RegressionSettings, options: ColumnOptions) -> None:
    """Refuse, before any site is asked, what the likelihood of a mixed model does not have."""
    if not options.formulas().all_random():
        return
    _require_suited_family(options)
    takes_no_penalty = "it is fitted by its plain likelihood"
    clashes = [
        (settings.C is not None, "⟦C⟧", takes_no_penalty),
        (settings.l1 is not None, "⟦l1⟧", takes_no_penalty),
        (settings.firth, "⟦firth=True⟧", takes_no_penalty),
        (settings.site_intercepts, "⟦site_intercepts=True⟧", "(1 | site) is its way to let the sites differ"),
        (settings.se == "robust", "⟦se=robust⟧", "its random effects allow for the groups, with no sandwich"),
        (settings.se == "sampling", "⟦se=sampling⟧", "it would need a weight for each group too"),
        (options.class_weight is not None, "⟦class_weight⟧", "the weights would change how far the groups differ"),
    ]
    for is_given, setting, reason in clashes:
        if is_given:
            raise InputError(f"A mixed model cannot be combined with {setting}: {reason}.")
    if settings.se is None:
        _require_an_effect_for_each_patient(options)


def _require_suited_family(options: ColumnOptions) -> None:
    family = family_named(options.family)
    if family.takes_random_effects:
        return
    suitable = ", ".join(settings_of_families(lambda other: other.takes_random_effects))
    instead = "Use ⟦site_intercepts=True⟧ for the sites"
    if not family.has_intercept:
        instead = "Each site has its own baseline already. Use strata() for other groups"
    remedy = f"{instead}, and ⟦group⟧ for a patient's rows."
    if family.has_theta:
        remedy += " Or fit ⟦family=poisson⟧, and add (1 | COL) with a column that numbers the rows."
    raise InputError(f"{_RANDOM_TERM} is for {suitable}, not {family.name}. {remedy}")


def _require_an_effect_for_each_patient(options: ColumnOptions) -> None:
    """Refuse a ⟦group⟧ whose rows the model would take as independent, since it has no clustered errors."""
    random = options.formulas().random
    if options.group is None or not random or any(options.is_group(term.column or "") for term in random):
        return
    raise InputError(
        f"⟦group⟧ says that the rows of each {quoted(options.group)} belong together, and a mixed model has no "
        f"clustered errors. Give that column the random effect, as in (1 | {printable(options.group)}), or take its "
        "rows as independent with ⟦se=model⟧."
    )
