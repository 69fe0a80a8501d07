"""The paragraph that a paper's methods section needs on a regression."""

from collections.abc import Iterator
from importlib.metadata import version

from dsml_flower.families import family_named
from dsml_flower.methods.regression.imputation.chains.section import ChainsSection
from dsml_flower.methods.regression.imputation.gaps.section import MissingValuesSection
from dsml_flower.methods.regression.imputation.pooling.section import PoolingSection
from dsml_flower.methods.regression.random_effects.section import RandomEffectsSection
from dsml_flower.methods.regression.report import site_estimates
from dsml_flower.methods.regression.report.coefficient_tables import differing, is_intercept, measure
from dsml_flower.methods.regression.report.contents import Estimates
from dsml_flower.methods.regression.report.level_tables import rounding
from dsml_flower.methods.regression.report.words import is_adjusted_for_site, not_adjustable
from dsml_flower.report import study_sentences, validation_sentences
from dsml_flower.report.calibration_at_times import CalibrationAtTimes
from dsml_flower.report.contents import Report
from dsml_flower.report.formats import joined
from dsml_flower.support.text import counted
from dsml_flower.tables.formula.parsing import parse_formulas

_FILLED_GAPS = "A missing number, if any, was replaced by the mean, and a missing category formed a level of its own."
_POOLED_WALD_TEST = "the pooled Wald test D1 (Li, Raghunathan and Rubin), with Reiter's degrees of freedom"


def methods(report: Report, estimates: Estimates) -> str:
    parts = (
        _model,
        _design,
        _records,
        _splines,
        _pooling,
        _errors,
        _tests,
        _adjustment_for_site,
        _sites_alone,
        _other_sections,
        _validation,
        _counts,
        _software,
    )
    return " ".join(sentence for part in parts for sentence in part(report, estimates))


def _model(report: Report, estimates: Estimates) -> Iterator[str]:
    """Yield the sentences on what was fitted, to whom, and how."""
    settings = report.settings
    family = family_named(estimates.family)
    roles = [settings.get(role) for role in ("exposure", "entry")]
    columns = [name for name in report.columns if name not in roles]
    formula = settings.get("formula") or f"{report.label} ~ {' + '.join(columns)}"
    mixed = report.section(RandomEffectsSection)
    kind = "" if mixed is None else "mixed-effects "
    yield (
        f"We fitted a {kind}{family.model_name(len(report.classes))} ({formula}) to "
        f"{study_sentences.records_at_sites(report)}, by {_fitted_by(report, estimates)}."
    )
    yield from study_sentences.outcome(report, family, estimates.reference_class)
    if family.has_baseline_hazard:
        yield study_sentences.baseline(report, family)
    yield from validation_sentences.events(report)
    yield from family.methods_sentences
    if mixed is not None:
        yield from mixed.methods_sentences(report)


def _fitted_by(report: Report, estimates: Estimates) -> str:
    if report.privacy is not None:
        return "a fixed number of noisy Newton steps (after Avella-Medina, Bradshaw and Loh)"
    settings = report.settings
    criterion = "Firth's penalised likelihood" if settings.get("firth") else family_named(estimates.family).fitted_by
    if _is_by_reml(report):
        criterion = "restricted maximum likelihood (REML)"
    tuned = report.tuning.chosen if report.tuning else {}
    C = tuned.get("C", settings.get("C"))
    l1 = tuned.get("l1", settings.get("l1"))
    penalties = []
    if l1:
        penalties.append(f"a lasso penalty (λ = {l1:g})")
    if C:
        penalties.append(f"an L2 penalty (C = {C:g})")
    if not penalties:
        return criterion
    terms = "terms" if settings.get("scaling") == "none" else "standardised terms"
    return f"{criterion} with {' and '.join(penalties)} on the {terms}"


def _is_by_reml(report: Report) -> bool:
    mixed = report.section(RandomEffectsSection)
    return mixed is not None and mixed.model.reml


def _design(report: Report, estimates: Estimates) -> Iterator[str]:
    kind_of_weights = "sampling weights" if estimates.sampling_weights else "frequencies"
    yield from study_sentences.offset_and_weights(report, kind_of_weights)
    if report.privacy is not None and report.settings.get("group"):
        yield "Each patient had the same weight, and their records were taken to be fully correlated."
    if report.settings.get("site-intercepts"):
        yield "Each site had its own intercept."


def _records(report: Report, estimates: Estimates) -> Iterator[str]:
    yield from study_sentences.eligibility(report)
    if report.settings.get("impute"):
        for section in report.sections:
            if isinstance(section, MissingValuesSection | ChainsSection):
                yield from section.methods_sentences(report)
    else:
        yield study_sentences.complete_cases(report) or _FILLED_GAPS
    yield from study_sentences.left_out_and_recoded(report)
    if estimates.collinear:
        yield f"We dropped {joined(estimates.collinear)} as constant or collinear."


def _splines(report: Report, estimates: Estimates) -> Iterator[str]:
    by_term = {curve.term: curve for curve in estimates.splines}  # Every class has a curve, with the same knots.
    for curve in by_term.values():
        knots = ", ".join(f"{knot:.10g}" for knot in curve.knots)
        yield f"We modelled {curve.column} by a natural cubic spline with knots at {knots}."


def _pooling(report: Report, estimates: Estimates) -> Iterator[str]:
    if not estimates.imputations:
        return
    fitted = f"We fitted the model to each of {estimates.imputations} imputed data sets"
    if estimates.intervals == "none":
        yield f"{fitted}, and averaged the coefficients."
        return
    yield f"{fitted}, and pooled the estimates by Rubin's rules, with Barnard and Rubin's degrees of freedom."
    fractions = [term.fmi for term in estimates.coefficients if term.fmi is not None and not is_intercept(term)]
    if fractions:
        yield f"The largest fraction of missing information was {max(fractions):.2f}."


def _errors(report: Report, estimates: Estimates) -> Iterator[str]:
    family = family_named(estimates.family)
    if estimates.intervals == "none" and not report.settings.get("l1"):
        yield f"We give the {measure(family.name)}s without intervals, which would not allow for the missing values."
        return
    if estimates.intervals == "none":
        yield f"We give the shrunken {measure(family.name)}s without intervals, since the same records chose the terms."
        return
    if report.privacy is not None:
        yield from _private_errors(report, estimates)
        return
    if estimates.intervals == "profile":
        yield (
            f"We give {measure(family.name)}s with 95% profile penalised likelihood intervals, and penalised "
            "likelihood-ratio tests (Heinze and Schemper)."
        )
        return
    errors = {
        "model": "model-based",
        "robust": "robust (sandwich)",
        "clustered": f"robust (sandwich), clustered by {report.settings.get('group')}",
    }
    estimates_variance = family.estimates_dispersion and estimates.errors == "model"
    kind = "t-based" if estimates_variance or estimates.imputations else "Wald"
    yield (
        f"Standard errors were {errors[estimates.errors]}, and we give {measure(family.name)}s "
        f"with 95% {kind} intervals."
    )
    if report.settings.get("C"):
        yield "The intervals rest on the penalised information, and do not allow for the bias of shrinkage."


def _private_errors(report: Report, estimates: Estimates) -> Iterator[str]:
    """Yield the sentences on the weights and the intervals of a fit with differential privacy."""
    yield "To bound each patient's influence, records with unusual predictors had less weight (Mallows)."
    if family_named(estimates.family).outcome_is_number:
        yield "The largest residuals were clipped."
    yield (
        "Standard errors were robust (sandwich), with the variance of the noise added, and we give "
        f"{measure(estimates.family)}s with 95% Wald intervals."
    )
    if estimates.not_estimable:
        yield f"We give no estimate of {counted(len(estimates.not_estimable), 'term')} that the noise swamped."


def _tests(report: Report, estimates: Estimates) -> Iterator[str]:
    wald_test = _POOLED_WALD_TEST if estimates.imputations else "a Wald test"
    if any(test.df > 1 for test in estimates.wald_tests):
        yield f"Each term of several coefficients was tested as a whole by {wald_test}."
    if estimates.likelihood_ratio and estimates.imputations:
        yield f"The model was compared with {estimates.likelihood_ratio.against} by {wald_test}."
    elif estimates.likelihood_ratio:
        yield (
            f"The model was compared with {estimates.likelihood_ratio.against} by a likelihood-ratio test on the same "
            "records."
        )
        if estimates.errors != "model":
            yield "Its statistic was divided by the mean design effect of the terms tested (Rao and Scott)."
        yield from _mixed_comparison(report)
    if report.settings.get("unadjusted"):
        has_interaction = any(":" in test.term for test in estimates.wald_tests)
        interactions = " (an interaction with its main effects)" if has_interaction else ""
        yield f"Unadjusted estimates came from a model of each term alone{interactions}, on the same records."


def _mixed_comparison(report: Report) -> Iterator[str]:
    settings = report.settings
    formulas = parse_formulas(settings.get("formula"), settings.get("against"), site_column=settings.get("site-column"))
    if _is_by_reml(report):
        yield "For that test both models were fitted by maximum likelihood."
    if formulas.model and formulas.against and formulas.model.random != formulas.against.random:
        yield "As a variance cannot be negative, its p-value came from an equal mixture of chi-squared distributions."


def _adjustment_for_site(report: Report, estimates: Estimates) -> Iterator[str]:
    """Yield the sentences on the estimates within sites, and on how small sites were treated."""
    changed_terms = dict.fromkeys(term.term for term in differing(estimates))
    if changed_terms:
        yield (
            f"We also adjusted the model for site. That changed the conclusion for {', '.join(changed_terms)}, so we "
            "give the estimates both pooled and within sites."
        )
    elif is_adjusted_for_site(report, estimates):
        yield f"We also adjusted the model for site, which changed no conclusion{not_adjustable(estimates)}."
    if report.settings.get("firth") and is_adjusted_for_site(report, estimates):
        yield "The adjusted fit was without Firth's penalty."
    if estimates.conditional_sites:
        yield (
            f"To adjust for site without the bias of small ones, we used the exact conditional likelihood at "
            f"{counted(estimates.conditional_sites, 'site')}, and the profile likelihood at any larger one."
        )
    withheld = {term.term for term in estimates.coefficients if term.withheld}
    if withheld:
        yield f"The intercepts of {counted(len(withheld), 'site')} were withheld, and all their records were analysed."


def _sites_alone(report: Report, estimates: Estimates) -> Iterator[str]:
    yield from site_estimates.methods_sentences(estimates)


def _counts(report: Report, estimates: Estimates) -> Iterator[str]:
    counts = estimates.level_counts
    if counts is not None and counts.are_rounded:
        withheld = ", and small ones were withheld" if any(count.withheld for count in counts.levels) else ""
        yield f"To protect the patients, the counts at each level were rounded {rounding(estimates)}{withheld}."


def _other_sections(report: Report, estimates: Estimates) -> Iterator[str]:
    with_own_places = RandomEffectsSection, CalibrationAtTimes, MissingValuesSection, ChainsSection, PoolingSection
    for section in report.sections:
        if not isinstance(section, with_own_places):
            yield from section.methods_sentences(report)


def _validation(report: Report, estimates: Estimates) -> Iterator[str]:
    yield from validation_sentences.sentences(report)
    for section in report.sections:
        if isinstance(section, PoolingSection | CalibrationAtTimes):
            yield from section.methods_sentences(report)


def _software(report: Report, estimates: Estimates) -> Iterator[str]:
    masked = ", masked so that only their totals were seen" if report.masked else ""
    source = f"No record left a site: the model was fitted with dsml-flower {version('dsml-flower')} from"
    if report.privacy is not None:
        yield f"{source} noisy sums over each site's records{masked}."
        return
    approximate = [phrase for section in report.sections for phrase in section.approximations(report)]
    approximate += validation_sentences.approximations(report)
    agreement = "which gives the estimates of a pooled analysis"
    if approximate:
        agreement += f", though only approximately for {joined(list(dict.fromkeys(approximate)))}"
    yield f"{source} sums over each site's records{masked}, {agreement}."
