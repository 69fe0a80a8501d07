"""A regression's tests and footnotes, for the terminal and the page."""

from dsml_flower.families import family_named
from dsml_flower.methods.regression.report.coefficient_tables import (
    NOT_ESTIMABLE,
    is_intercept,
    is_site_intercept,
    measure,
    shared_line,
)
from dsml_flower.methods.regression.report.contents import Curve, Estimates, Heterogeneity, LikelihoodRatio, WaldTest
from dsml_flower.report.contents import Report
from dsml_flower.report.formats import Grid, p_value, significant
from dsml_flower.support.text import counted, listed, quoted


def coefficients_footnote(estimates: Estimates) -> str:
    """Return the sentences on how to read an intercept and a spline's lines."""
    sentences = []
    intercepts = [term for term in estimates.coefficients if is_intercept(term)]
    if family_named(estimates.family).is_ordered:
        sentences.append(_on_thresholds(any(map(is_site_intercept, intercepts)), bool(estimates.splines)))
    elif intercepts:
        whose = "that site's" if len(intercepts) > 1 and is_site_intercept(intercepts[0]) else "the"
        baseline = family_named(estimates.family).modelled
        splines = "each spline at its first knot, " if estimates.splines else ""
        sentences.append(
            f"An intercept gives no {measure(estimates.family)}, but {whose} baseline {baseline}: with every number "
            f"at 0, {splines}at the reference levels."
        )
    if estimates.splines:
        sentences.append("A spline's line sets one of its knots against the first.")
    return " ".join(sentences)


def _on_thresholds(has_site_intercepts: bool, has_splines: bool) -> str:
    splines = "each spline at its first knot, " if has_splines else ""
    sentence = (
        "An intercept a|b is a threshold: the log odds of the class a or a lower one, with every number at 0, "
        f"{splines}at the reference levels. The terms' estimates are subtracted from it."
    )
    if has_site_intercepts:
        sentence += " So is a site's intercept, and the first threshold is 0."
    return sentence


def tests(estimates: Estimates, single_lines: bool = True) -> Grid:
    """Return the tests of whole terms. Those of `single_lines` only repeat the p-value of that line."""
    of_terms, of_models = ("Wald (D1)", "Wald (D1)") if estimates.imputations else ("Wald", "likelihood ratio")
    rows = [_test_row(test.term, of_terms, test) for test in estimates.wald_tests if single_lines or test.df > 1]
    ratio = estimates.likelihood_ratio
    if ratio:
        rows.append(_test_row(f"against {ratio.against}", of_models, ratio))
    return Grid(["term", "test", "chi-squared", "df", "p"], rows)


def _test_row(name: str, kind: str, test: WaldTest | LikelihoodRatio) -> list[str]:
    statistic = NOT_ESTIMABLE if test.statistic is None else significant(test.statistic)
    return [name, kind, statistic, str(test.df), p_value(test.p_value)]


def fit(estimates: Estimates) -> str:
    """Return the sentence on the goodness of fit."""
    if estimates.imputations:
        parameters = counted(estimates.parameters, "parameter")
        return f"The model has {parameters}. Pooled over imputations, it has no log-likelihood, deviance or AIC."
    family = family_named(estimates.family)
    deviance = "Deviance" if estimates.log_likelihood is None else "deviance"  # It then opens the sentence.
    figures = {family.likelihood_name: estimates.log_likelihood, deviance: estimates.deviance, "AIC": estimates.aic}
    parts = [f"{title} {value:,.7g}" for title, value in figures.items() if value is not None]
    if family.fixed_dispersion is None and estimates.dispersion is not None:
        parts.append(f"dispersion {estimates.dispersion:,.4g}")
    if not parts:
        return f"The model has {counted(estimates.parameters, 'parameter')}."
    return f"{', '.join(parts)}; {counted(estimates.parameters, 'parameter')}."


def term_title(result: Heterogeneity | Curve, report: Report) -> str:
    """Return the name of the result's term, with its class if there are more than two."""
    if len(report.classes) > 2 and result.outcome is not None:
        return f"{result.term}, for {quoted(result.outcome)}"
    return result.term


def by_site_title(test: Heterogeneity, report: Report, estimates: Estimates) -> str:
    units = shared_line(estimates, test).units
    title = term_title(test, report)
    return f"{title} (per {units:,})" if units > 1 else title


def not_adjustable(estimates: Estimates) -> str:
    """Return a clause on the terms that have a pooled estimate, and none within sites."""
    names = [
        term.term
        for term in estimates.coefficients
        if term.estimate is not None and term.within_sites is not None and term.within_sites.estimate is None
    ]
    return f", though {listed(dict.fromkeys(names))} could not be estimated within sites" if names else ""


def is_adjusted_for_site(report: Report, estimates: Estimates) -> bool:
    """Return whether a second set of estimates is adjusted for site.

    A Cox model that is stratified by site, or one with sites' intercepts, is within sites already.
    """
    is_stratified = not family_named(estimates.family).has_intercept and report.settings.get("baseline") != "shared"
    is_within_sites = is_stratified or report.settings.get("site-intercepts")
    if is_within_sites or len(report.sites) < 2:
        return False
    return any(term.within_sites and term.within_sites.estimate is not None for term in estimates.coefficients)
