"""A regression's tests, its footnotes and its methods paragraph, for the terminal and the page."""

from collections.abc import Iterator
from importlib.metadata import version

from dsml_flower.families import family_named
from dsml_flower.report import flow_words, follow_up_words
from dsml_flower.report.coefficient_tables import differing, measure, shared_line
from dsml_flower.report.contents import Estimates, Heterogeneity, Report
from dsml_flower.report.words import Grid, joined, p_value, significant
from dsml_flower.support.text import counted, listed, quoted
from dsml_flower.tables.rows.earlier_rows import result_in

_SIGNIFICANT = 0.05
_MOST_NAMED_TERMS = 4


def model_name(report: Report) -> str:
    assert report.estimates is not None
    return family_named(report.estimates.family).model_name(len(report.classes))


def coefficients_footnote(estimates: Estimates) -> str:
    intercepts = [term.term for term in estimates.coefficients if term.term.startswith("(intercept)")]
    whose, told = "that site's" if intercepts[1:] and " site=" in intercepts[0] else "the", []
    if intercepts:
        baseline = family_named(estimates.family).modelled
        told.append(
            f"An intercept gives no {measure(estimates.family)}, but {whose} baseline {baseline}: with every number "
            f"at 0, {'each spline at its first knot, ' * bool(estimates.splines)}at the reference levels."
        )
    if estimates.splines:
        told.append("A spline's line sets one of its knots against the first.")
    return " ".join(told)


def tests(estimates: Estimates, single_lines: bool = True) -> Grid:
    """The test of a term of one line repeats that line's p-value."""
    rows = [
        [
            one.term,
            "Wald",
            "not estimable" if one.statistic is None else significant(one.statistic),
            str(one.df),
            p_value(one.p_value),
        ]
        for one in estimates.wald_tests
        if single_lines or one.df > 1
    ]
    if other := estimates.likelihood_ratio:
        rows.append(
            [
                f"against {other.against}",
                "likelihood ratio",
                significant(other.statistic),
                str(other.df),
                p_value(other.p_value),
            ]
        )
    return Grid(["term", "test", "chi-squared", "df", "p"], rows)


def fit(estimates: Estimates) -> str:
    family = family_named(estimates.family)
    figures = {family.likelihood_name: estimates.log_likelihood, "deviance": estimates.deviance, "AIC": estimates.aic}
    told = [f"{title} {value:,.7g}" for title, value in figures.items() if value is not None]
    if family.fixed_dispersion is None and estimates.dispersion is not None:
        told.append(f"dispersion {estimates.dispersion:,.4g}")
    return f"{', '.join(told)}; {counted(estimates.parameters, 'parameter')}."


def term_title(one: Heterogeneity, report: Report) -> str:
    return one.term + f", for {quoted(one.outcome or '')}" * (len(report.classes) > 2)


def by_site_title(one: Heterogeneity, report: Report) -> str:
    assert report.estimates is not None
    units = shared_line(report.estimates, one).units
    return term_title(one, report) + (f" (per {units:,})" if units > 1 else "")


def heterogeneity(report: Report) -> Grid:
    rows = []
    for one in (report.estimates and report.estimates.heterogeneity) or ():
        figures = [""] * 4
        if one.q is not None:
            figures = [significant(one.q), p_value(one.p_value), f"{one.i_squared or 0:.0%}", f"{one.tau_squared:.4g}"]
        rows.append([term_title(one, report), str(one.sites), *figures])
    return Grid(["term", "sites", "Q", "p", "I²", "τ²"], rows)


def heterogeneity_in_short(report: Report) -> list[str]:
    """A sentence to stand for that table, if any term could be tested."""
    spreads = (report.estimates and report.estimates.heterogeneity) or ()
    tested = [(one, one.p_value) for one in spreads if one.p_value is not None]
    if not tested:
        return []
    differing_terms = [one for one, p in sorted(tested, key=lambda pair: pair[1]) if p < _SIGNIFICANT]
    share = f"{len(differing_terms) or 'none'} of {counted(len(tested), 'term')}"
    names = [f"{term_title(one, report)} (I² {one.i_squared or 0:.0%})" for one in differing_terms]
    if len(names) > _MOST_NAMED_TERMS:
        names[_MOST_NAMED_TERMS:] = [f"{len(names) - _MOST_NAMED_TERMS} more"]
    which = f": {joined(names)}" if names else ""
    return [f"The sites' own estimates differ (p < {_SIGNIFICANT}) for {share}{which}."]


def methods(report: Report) -> str:
    return " ".join(_methods(report))


def _methods(report: Report) -> Iterator[str]:
    estimates, settings, flow = report.estimates, report.settings, report.rows_flow
    assert estimates is not None
    rows, family, patients = report.rows, family_named(estimates.family), report.groups or 0
    of = f" of {counted(patients, 'patient')}" * bool(patients)
    formula = (
        settings.get("formula")
        or f"{report.label} ~ {' + '.join(n for n in report.columns if n != settings.get('exposure'))}"
    )
    how = "Firth's penalised likelihood" if settings.get("firth") else family.fitted_by
    if C := (report.tuning.chosen if report.tuning else {}).get("C", settings.get("C")):
        how += f" with an L2 penalty on the {'standardised ' * (settings.get('scaling') != 'none')}terms (C = {C:g})"
    yield (
        f"We fitted a {model_name(report)} ({formula}) to {counted(rows, 'record')}{of} at "
        f"{counted(len(report.sites), 'site')}, by {how}."
    )
    if report.follow_up is not None:
        yield follow_up_words.methods(report.follow_up)
    elif settings.get("positive"):
        yield f"The event was {report.label} = {' or '.join(settings['positive'])}."
    yield from family.methods_sentences
    weights = "sampling weights" if estimates.sampling_weights else "frequencies"
    optional = {
        "exposure": f"The logarithm of {settings.get('exposure')} was the offset.",
        "weights": f"Records were weighted by the {weights} in {settings.get('weights')}.",
        "class-weight": "Each class was weighted by the inverse of its frequency over all sites.",
        "site-intercepts": "Each site had its own intercept.",
        "cohort": f"The records were exactly those of {result_in(settings)}.",
        "where": f"Records were eligible if {settings.get('where')}.",
    }
    yield from (sentence for key, sentence in optional.items() if settings.get(key))
    if settings.get("complete-cases", bool(settings.get("formula") or settings.get("family"))):
        yield flow_words.complete_cases(flow)
    else:
        yield "A missing number, if any, was replaced by the mean, and a missing category formed a level of its own."
    yield from flow_words.methods(report)
    for curve in {one.term: one for one in estimates.splines}.values():
        yield (
            f"We modelled {curve.column} by a natural cubic spline with knots at "
            f"{', '.join(f'{knot:.10g}' for knot in curve.knots)}."
        )
    errors = {
        "model": "model-based",
        "robust": "robust (sandwich)",
        "clustered": f"robust (sandwich), clustered by {settings.get('group')}",
    }
    kind = "t-based" if family.estimates_dispersion and estimates.errors == "model" else "Wald"
    yield (
        f"Standard errors were {errors[estimates.errors]}, and we give {measure(family.name)}s "
        f"with 95% {kind} intervals."
    )
    if any(one.df > 1 for one in estimates.wald_tests):
        yield "Each term of several coefficients was tested as a whole by a Wald test."
    if estimates.likelihood_ratio:
        yield (
            f"The model was compared with {estimates.likelihood_ratio.against} by a likelihood-ratio test on the same "
            "records."
        )
        if estimates.errors != "model":
            yield "Its statistic was divided by the mean design effect of the terms tested (Rao and Scott)."
    if settings.get("unadjusted"):
        crossed = " (an interaction with its main effects)" * any(":" in one.term for one in estimates.wald_tests)
        yield f"Unadjusted estimates came from a model of each term alone{crossed}, on the same records."
    yield from _adjusting_for_site(report, estimates)
    yield from _small_sites(estimates)
    if estimates.heterogeneity is not None:
        told = len({one.site for one in estimates.by_site or () if not one.withheld})
        yield (
            f"Heterogeneity among the estimates of the {counted(told, 'site')} large enough to give their own was "
            "measured by Cochran's Q, I² and DerSimonian and Laird's τ²."
        )
    yield (
        f"No record left a site: the model was fitted with dsml-flower {version('dsml-flower')} from sums over each "
        f"site's records{', masked so that only their totals were seen' * report.masked}, which gives the estimates "
        "of a "
        "pooled analysis."
    )


def _adjusting_for_site(report: Report, estimates: Estimates) -> Iterator[str]:
    if terms := differing(estimates):
        names = ", ".join(dict.fromkeys(term.term for term in terms))
        yield (
            f"We also adjusted the model for site. That changed the conclusion for {names}, so we give the estimates "
            "both pooled and within sites."
        )
    elif is_adjusted_for_site(report, estimates):
        yield f"We also adjusted the model for site, which changed no conclusion{not_adjustable(estimates)}."


def _small_sites(estimates: Estimates) -> Iterator[str]:
    if estimates.conditional_sites:
        yield (
            f"To adjust for site without the bias of small ones, we used the exact conditional likelihood at "
            f"{counted(estimates.conditional_sites, 'site')}, and the profile likelihood at any larger one."
        )
    withheld = {term.term for term in estimates.coefficients if term.withheld}
    if withheld:
        yield f"The intercepts of {counted(len(withheld), 'site')} were withheld, and all their records were analysed."


def not_adjustable(estimates: Estimates) -> str:
    """A clause on the terms that have a pooled estimate, and none within sites."""
    names = [
        term.term
        for term in estimates.coefficients
        if term.estimate is not None and term.within_sites is not None and term.within_sites.estimate is None
    ]
    return f", though {listed(dict.fromkeys(names))} could not be estimated within sites" if names else ""


def is_adjusted_for_site(report: Report, estimates: Estimates) -> bool:
    """By a second set of estimates. A Cox model, or one with sites' intercepts, is within sites already."""
    if (
        not family_named(estimates.family).has_intercept
        or report.settings.get("site-intercepts")
        or len(report.sites) < 2
    ):
        return False
    return any(term.within_sites and term.within_sites.estimate is not None for term in estimates.coefficients)
