"""The settings of a regression that cannot work together, which are refused before any site is asked."""

from dsml_flower.families import family_named, settings_of_families
from dsml_flower.methods.regression.imputation.pooling.refusals import require_suited_to_imputation
from dsml_flower.methods.regression.propensity.refusals import require_suited_regression
from dsml_flower.methods.regression.random_effects.refusals import require_suited_to_random_terms
from dsml_flower.methods.regression.settings import RegressionSettings
from dsml_flower.methods.regression.steps import steps_of
from dsml_flower.support.errors import InputError
from dsml_flower.tables.formula.strata import require_suited_strata
from dsml_flower.tables.options import ColumnOptions


def require_suited_settings(settings: RegressionSettings, options: ColumnOptions) -> None:
    """Refuse settings that clash with each other, or with the study's columns and family."""
    if options.propensity is not None:
        require_suited_regression(settings, options)
    require_suited_to_random_terms(settings, options)
    require_suited_to_imputation(settings, options)
    if settings.se == "sampling" and options.weights is None:
        raise InputError("⟦se=sampling⟧ says what the ⟦weights⟧ are, and there are none. Use ⟦se=robust⟧.")
    if settings.firth:
        _require_suited_to_firth(settings, options)
    if settings.l1 is not None:
        _require_suited_to_the_lasso(settings, options)
    if options.against is not None and (settings.firth or settings.C is not None):
        raise InputError(
            "⟦against⟧ compares two maximum likelihoods, so it cannot be combined with ⟦firth=True⟧ or ⟦C⟧."
        )
    if settings.site_intercepts:
        _require_an_intercept(options)
    for step in steps_of(options):
        step.require_suited(options)
    require_suited_strata(options)


def _require_suited_to_firth(settings: RegressionSettings, options: ColumnOptions) -> None:
    family = family_named(options.family)
    if not family.takes_firth:
        suitable = " and ".join(settings_of_families(lambda other: other.takes_firth))
        raise InputError(f"⟦firth=True⟧ is for {suitable}, not {family.name}.")
    if settings.C is not None:
        raise InputError("⟦firth=True⟧ and ⟦C⟧ are two penalties. Use one.")
    if settings.site_intercepts:
        raise InputError(
            "⟦firth=True⟧ cannot be combined with ⟦site_intercepts=True⟧: its penalty needs every parameter in one "
            "total."
        )
    sandwich = reason_for_a_sandwich(settings, options)
    if sandwich is not None:
        raise InputError(f"⟦firth=True⟧ cannot be combined with {sandwich}, which vanish under separation.")


def _require_suited_to_the_lasso(settings: RegressionSettings, options: ColumnOptions) -> None:
    if settings.firth:
        raise InputError("⟦firth=True⟧ and ⟦l1⟧ are two penalties. Use one.")
    name = setting_that_needs_errors(settings, options)
    if name is not None:
        raise InputError(f"⟦l1⟧ cannot be combined with {name}, since the lasso's estimates have no standard errors.")


def setting_that_needs_errors(settings: RegressionSettings, options: ColumnOptions) -> str | None:
    """Return the first given setting whose result is a test, an interval or a kind of standard error."""
    is_given = {
        "⟦against⟧": options.against is not None,
        "⟦effect⟧": options.effect is not None,
        "⟦propensity⟧": options.propensity is not None,
        "⟦by_site=True⟧": settings.by_site,
        f"⟦se={settings.se}⟧": settings.se in ("model", "robust"),
    }
    return next((name for name in is_given if is_given[name]), None)


def reason_for_a_sandwich(settings: RegressionSettings, options: ColumnOptions) -> str | None:
    """Return the setting that calls for robust errors, if the settings alone tell that one does."""
    if settings.se == "model":
        return None
    if options.group:
        return "the clustered errors of ⟦group⟧"
    if settings.se is not None:
        return f"⟦se={settings.se}⟧"
    return "the robust errors of ⟦class_weight⟧" if options.class_weight else None


def _require_an_intercept(options: ColumnOptions) -> None:
    """Refuse site intercepts for a model that has no intercept for them to replace."""
    family = family_named(options.family)
    if options.baseline is not None:
        raise InputError("⟦baseline=shared⟧ gives all sites one baseline, and ⟦site_intercepts=True⟧ each its own.")
    if not family.has_intercept:
        raise InputError(
            f"⟦family={family.name}⟧ gives each site its own baseline already. Leave out ⟦site_intercepts=True⟧."
        )
    formulas = options.formulas()
    if any(formula and not formula.intercept for formula in (formulas.model, formulas.against)):
        raise InputError("⟦site_intercepts=True⟧ cannot be combined with a formula that has no intercept.")
