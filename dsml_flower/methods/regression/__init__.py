"""The pooled regression, from summed gradients and Hessians."""

from dsml_flower.methods.entry import Entry
from dsml_flower.methods.regression.settings import RegressionSettings
from dsml_flower.report.register import declare_file, declare_section

NEWTON = Entry(
    name="newton",
    settings_class=RegressionSettings,
    server_module=f"{__name__}.server",
    class_name="Regression",
    site_module=f"{__name__}.site",
    message_prefixes=("newton", "logistic", "intercept", "random-effects"),
)

# The parts that answer their own requests, by the prefix of those requests' names.
SITE_HALVES = {
    "levels": f"{__name__}.levels.site",
    "incomplete": f"{__name__}.imputation.gaps.site",
    "chains": f"{__name__}.imputation.chains.site",
    "hazards": f"{__name__}.hazards.site",
    "trends": f"{__name__}.proportional_hazards.site",
    "propensity": f"{__name__}.propensity.site",
    "stacking": f"{__name__}.propensity.stacking.site",
    "effects": f"{__name__}.effects.site",
    "private_regression": f"{__name__}.private.site",
    "effect_risks": f"{__name__}.effects.survival.site",
}

declare_section("regression.Effects", f"{__name__}.effects.section")
declare_section("regression.Equation", f"{__name__}.equation.section")
declare_file("effects.csv", key="effects")
declare_section("regression.Estimates", f"{__name__}.report.section")
declare_section("regression.BaselineHazard", f"{__name__}.hazards.section")
declare_section("regression.MissingValues", f"{__name__}.imputation.gaps.section")
declare_section("regression.Chains", f"{__name__}.imputation.chains.section")
declare_section("regression.Theta", f"{__name__}.report.theta")
declare_section("regression.ProportionalHazards", f"{__name__}.proportional_hazards.section")
declare_section("regression.ProportionalOdds", f"{__name__}.proportional_odds.section")
declare_section("regression.Propensity", f"{__name__}.propensity.section")
declare_file("balance.csv", key="propensity")
declare_section("regression.RandomEffects", f"{__name__}.random_effects.section")
declare_section("regression.Pooling", f"{__name__}.imputation.pooling.section")
declare_file("coefficients.csv", key="log_likelihood")
