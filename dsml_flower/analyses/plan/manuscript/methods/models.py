"""What the Methods say of one model, and of its validation."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

from dsml_flower.analyses.describe.report.section import TableOne
from dsml_flower.analyses.plan.manuscript.capitals import opening
from dsml_flower.analyses.plan.manuscript.findings.characteristics import named_weighting
from dsml_flower.analyses.plan.manuscript.findings.model_lines import terms_in_words
from dsml_flower.analyses.plan.manuscript.findings.model_table import for_the_score, measure_of
from dsml_flower.analyses.plan.manuscript.numbers import plain
from dsml_flower.analyses.plan.manuscript.subject import Subject
from dsml_flower.families import family_named
from dsml_flower.methods.additive.report import methods_paragraph
from dsml_flower.methods.auto.section import Choice
from dsml_flower.methods.regression.effects.section import EffectsSection
from dsml_flower.methods.regression.propensity.section import PropensitySection
from dsml_flower.methods.regression.proportional_hazards.section import ProportionalHazardsSection
from dsml_flower.methods.regression.random_effects.section import RandomEffectsSection
from dsml_flower.methods.regression.report import site_estimates
from dsml_flower.methods.regression.report.contents import Estimates
from dsml_flower.methods.regression.report.words import is_adjusted_for_site
from dsml_flower.methods.svm.settings import KernelSettings
from dsml_flower.report import two_stage_words, validation_sentences
from dsml_flower.report.calibration_at_times import CalibrationAtTimes
from dsml_flower.report.contents import Report
from dsml_flower.report.formats import joined, setting
from dsml_flower.report.section import Section
from dsml_flower.tables import class_weights
from dsml_flower.tables.formula.parsing import parse_formulas
from dsml_flower.tables.formula.random_design import RANDOM_INTERCEPT
from dsml_flower.tables.formula.structure import name_of

_POOLED_WALD_TEST = "the pooled Wald test D1, with Reiter's degrees of freedom"
_KERNELS = {
    "linear": ("linear", ()),
    "rbf": ("radial basis", ("gamma",)),
    "poly": ("polynomial", ("degree", "gamma", "coef0")),
    "sigmoid": ("sigmoid", ("gamma", "coef0")),
}
_SYMBOLS = {"gamma": "\N{GREEK SMALL LETTER GAMMA}", "coef0": "constant"}
_GAMMAS = {"scale": "1 over the product of their number and their variance", "auto": "1 over their number"}


def specification(subject: Subject) -> Iterator[str]:
    """Yield the sentences that open a model's paragraph."""
    estimates = subject.estimates
    article = "an" if subject.model_name[0] in "aeiou" else "a"
    model = f"{opening(subject.label)} was {article} {subject.model_name}"
    if subject.explanation is not None:
        columns = methods_paragraph.columns_of(subject.report, subject.explanation)
        predictors = joined(list(map(subject.names.bare, columns)))
        yield f"{model} {methods_paragraph.SOURCE} of {subject.outcome} on {predictors}."
        return
    if estimates is None:
        predictors = joined(list(map(subject.names.bare, subject.report.columns)))
        yield f"{model} that predicted {subject.outcome} from {predictors}."
        yield from _kernel(subject)
        return
    terms = terms_in_words(subject.names, [row.term for row in estimates.coefficients])
    on_terms = f" on {terms}" if terms else ""
    yield f"{model} of {subject.outcome}{on_terms}, fitted by {_criterion(subject, estimates)}."


def _chosen_settings(report: Report) -> dict[str, Any]:
    choice = report.section(Choice)
    if choice is not None:
        trials = [trial for trial in choice.tried if trial.strategy == choice.delivered]
        return asdict(KernelSettings()) | report.settings | (trials[0].settings if trials else {})
    return report.settings | (report.tuning.chosen if report.tuning else {})


def _kernel(subject: Subject) -> Iterator[str]:
    settings = _chosen_settings(subject.report)
    if settings.get("kernel") not in _KERNELS:
        return
    name, parameters = _KERNELS[settings["kernel"]]
    if settings.get("gamma") in _GAMMAS:
        settings["gamma"] = _GAMMAS[settings["gamma"]]
    values = [f"{_SYMBOLS.get(key, key)}={setting(settings[key])}" for key in ("C", *parameters) if key in settings]
    terms = "predictors" if settings.get("scaling") == "none" else "standardised predictors"
    yield f"It had a {name} kernel on the {terms} ({', '.join(values)})."
    if settings.get("landmarks") and settings["kernel"] != "linear":
        yield f"The kernel was approximated from at most {settings['landmarks']:,} means of clusters of patients."


def _criterion(subject: Subject, estimates: Estimates) -> str:
    report = subject.report
    criterion = family_named(estimates.family).fitted_by
    mixed = report.section(RandomEffectsSection)
    if report.settings.get("firth"):
        criterion = "Firth's penalised likelihood"
    elif mixed is not None and mixed.model.reml:
        criterion = "restricted maximum likelihood (REML)"
    settings = _chosen_settings(report)
    penalties = []
    if settings.get("l1"):
        penalties.append(f"a lasso penalty (λ={plain(settings['l1'])})")
    if settings.get("C"):
        penalties.append(f"a ridge penalty (C={plain(settings['C'])})")
    if not penalties:
        return criterion
    terms = "terms" if settings.get("scaling") == "none" else "standardised terms"
    return f"{criterion} with {' and '.join(penalties)} on the {terms}"


def details(subject: Subject) -> Iterator[str]:
    """Yield the further sentences on a model. Other models of the plan may have some of the same."""
    estimates = subject.estimates
    if estimates is not None:
        yield from _design(subject, estimates)
        yield from _hazards(subject, estimates.family)
        for topic in (_errors, _tests, _sites):
            yield from topic(subject, estimates)
    elif subject.explanation is not None:
        yield from methods_paragraph.on_the_terms(subject.report, subject.explanation)
        yield from _offset_and_weights(subject, "weights")
        yield from _hazards(subject, subject.explanation.family)


def _design(subject: Subject, estimates: Estimates) -> Iterator[str]:
    settings = subject.report.settings
    names = subject.names
    for curve in estimates.splines:
        knots = names.amount(curve.column, joined(list(map(plain, curve.knots))))
        yield f"We modelled {names.bare(curve.column)} by a natural cubic spline with knots at {knots}."
    yield from _offset_and_weights(subject, "sampling weights" if estimates.sampling_weights else "frequency weights")
    if settings.get("site-intercepts"):
        yield "Each site had its own intercept."
    if estimates.collinear:
        yield f"We dropped {joined(list(map(names.term, estimates.collinear)))} as constant or collinear."


def _offset_and_weights(subject: Subject, kind_of_weights: str) -> Iterator[str]:
    settings = subject.report.settings
    names = subject.names
    if settings.get("exposure"):
        yield f"The logarithm of {names.in_unit(settings['exposure'])} was the offset."
    if subject.report.section(PropensitySection) is not None:
        yield "The records carried their propensity weights."
    if settings.get("weights"):
        yield f"The values of {names.bare(settings['weights'])} served as {kind_of_weights}."
    if settings.get("class-weight"):
        yield class_weights.as_a_sentence(settings["class-weight"])


def _hazards(subject: Subject, family_name: str) -> Iterator[str]:
    family = family_named(family_name)
    follow_up = subject.report.follow_up
    if family.has_baseline_hazard and follow_up is not None:
        strata = list(map(subject.names.bare, follow_up.strata))
        whose = f"stratified by {joined(['site', *strata])}"
        if subject.report.settings.get("baseline") == "shared":
            whose = "shared by all sites" + (f" and stratified by {joined(strata)}" if strata else "")
        yield f"The baseline {family.modelled} was {whose}, and tied times were handled by Efron's method."
        if follow_up.is_cause_specific or (follow_up.may_censor_other_events and not follow_up.competing):
            yield "Any competing event was censored, so the hazards are cause-specific."
    yield from family.methods_sentences


def _errors(subject: Subject, estimates: Estimates) -> Iterator[str]:
    settings = subject.report.settings
    measures = f"{measure_of(subject, estimates)}s"
    if estimates.intervals == "none":
        reason = "the same patients chose the terms" if settings.get("l1") else "means stood in for missing values"
        yield f"We give {measures} without confidence intervals, because {reason}."
        return
    if estimates.intervals == "profile":
        yield f"We give {measures} with 95% profile penalised likelihood intervals and likelihood ratio tests."
        return
    errors = {
        "model": "model-based",
        "robust": "robust (sandwich)",
        "clustered": f"robust (sandwich), clustered by {subject.names.bare(settings.get('group') or 'patient')}",
    }
    estimates_variance = family_named(estimates.family).estimates_dispersion and estimates.errors == "model"
    kind = "used the t distribution" if estimates_variance or estimates.imputations else "were Wald intervals"
    variance = errors[estimates.errors] + for_the_score(subject)
    yield f"Standard errors were {variance}, and the 95% confidence intervals {kind}."
    if settings.get("C"):
        yield "The intervals rest on the penalised information, and do not allow for the bias of shrinkage."


def _tests(subject: Subject, estimates: Estimates) -> Iterator[str]:
    if any(test.df > 1 for test in estimates.wald_tests):
        test = _POOLED_WALD_TEST if estimates.imputations else "a Wald test"
        yield f"Each term with several coefficients was tested jointly by {test}."
    if estimates.likelihood_ratio is not None:
        yield from _comparison(subject, estimates)
    if any(row.unadjusted is not None for row in estimates.coefficients):
        has_interaction = any(len(subject.names.factors(row.term)) > 1 for row in estimates.coefficients)
        interactions = " (an interaction with its main effects)" if has_interaction else ""
        weights = ", without the propensity weights" if subject.report.section(PropensitySection) else ""
        yield f"Unadjusted estimates came from a model of each term alone{interactions}, in the same patients{weights}."


def _comparison(subject: Subject, estimates: Estimates) -> Iterator[str]:
    settings = subject.report.settings
    formulas = parse_formulas(settings.get("formula"), settings.get("against"), site_column=settings.get("site-column"))
    nested = "a nested model"
    if formulas.against is not None and not formulas.has_dot:
        terms = terms_in_words(subject.names, list(map(name_of, formulas.against.terms)))
        nested += f" with {terms}" if terms else " with no covariates"
    differs_in_variances = formulas.model and formulas.against and formulas.model.random != formulas.against.random
    if differs_in_variances:
        nested += " and other random effects"
    test = _POOLED_WALD_TEST if estimates.imputations else "a likelihood ratio test"
    yield f"We compared the model with {nested}, by {test}."
    if estimates.imputations:
        return
    mixed = subject.report.section(RandomEffectsSection)
    if estimates.errors != "model":
        yield "The statistic was divided by the mean design effect of the terms tested."
    if mixed is not None and mixed.model.reml:
        yield "For that test, both models were fitted by maximum likelihood."
    if differs_in_variances:
        yield "As a variance cannot be negative, the P value came from an equal mixture of χ² distributions."


def _sites(subject: Subject, estimates: Estimates) -> Iterator[str]:
    if is_adjusted_for_site(subject.report, estimates):
        yield "As a check, we also adjusted for site, and give those estimates where they changed a conclusion."
    if estimates.conditional_sites:
        yield "To adjust for site without bias, we used the exact conditional likelihood at small sites."
    yield from site_estimates.methods_sentences(estimates)


def of_section(subject: Subject, section: Section) -> list[str]:
    """Return a section's own sentences, with the plan's names."""
    sentences = _with_printed_names(subject, section).methods_sentences(subject.report)
    if isinstance(section, EffectsSection):
        return [_standardisation(subject, section), *sentences[1:]]
    if isinstance(section, ProportionalHazardsSection) and section.errors_are_robust:
        usual = replace(section, errors_are_robust=False).methods_sentences(subject.report)
        return [*usual, "The test of proportional hazards used the model-based variance."]
    return sentences


def _standardisation(subject: Subject, section: EffectsSection) -> str:
    times = dict.fromkeys(effect.output.time for effect in section.effects)
    by_when = joined([subject.at(time) for time in times if time is not None])
    quantity = f"{section.quantity} by {by_when}" if by_when else section.quantity
    over = "all analysed patients"
    if subject.report.section(PropensitySection) is not None:
        over += ", under their propensity weights"
    if section.has_random_effects:
        over += " and the distribution of the random effects"
    if section.has_own_baselines:
        over += ", each under their own site's baseline hazard"
    return (
        f"We estimated the {quantity} under each level of {subject.names.bare(section.column)}, and the differences "
        f"and ratios between levels, by regression standardisation (g-computation) over {over}."
    )


def _with_printed_names(subject: Subject, section: Section) -> Section:
    names = subject.names
    if isinstance(section, TableOne):
        return replace(section, weighting=named_weighting(subject, section))
    if isinstance(section, RandomEffectsSection):
        spreads = [
            spread if spread.term == RANDOM_INTERCEPT else spread._replace(term=names.term(spread.term))
            for spread in section.spreads
        ]
        groups = [part._replace(column=part.column and names.bare(part.column)) for part in section.model.groups]
        return replace(section, spreads=spreads, model=section.model._replace(groups=groups))
    return section


def validation(subject: Subject) -> Iterator[str]:
    """Yield the sentences on which patients were scored, and on any tuning."""
    report = subject.report
    if report.is_evaluation and report.validation is not None:
        yield f"We applied {subject.evaluated_name} to each site's patients, without fitting it again."
        if subject.is_apparent:
            yield "The model had been fitted to some or all of these patients, so its performance is optimistic."
        yield from validation_sentences.unscored(report, report.validation)
    else:
        of_measures = set(measures(subject))
        if report.validation is not None:
            of_measures.update(two_stage_words.methods_sentences(report.validation))
        yield from (text for text in validation_sentences.sentences(report) if text not in of_measures)


def measures(subject: Subject) -> Iterator[str]:
    report = subject.report
    for scores in list(report.scored.values())[:1]:
        yield from validation_sentences.measures_used(report, scores)
    areas = [scores.figures["auc"] for scores in report.scored.values() if "auc" in scores.figures]
    if report.event is not None and any(area.low is not None and not area.bound for area in areas):
        yield "The confidence interval of the area under the curve was by DeLong's method."
    summaries = list(report.validation.two_stage.values()) if report.validation else []
    for section in report.sections:
        if isinstance(section, CalibrationAtTimes):
            times = joined([subject.at(result.time) for result in section.results])
            yield (
                f"We compared the observed risk at {times} ({section.estimator}) with the predicted risk, overall and "
                "in groups of predicted risk."
            )
            summaries += [result.two_stage for result in section.results if result.two_stage is not None]
    pooled = [summary.pooled for summary in summaries if summary.pooled is not None]
    if pooled:
        yield (
            f"We pooled the sites' own measures by {two_stage_words.METHOD}, with those of discrimination on the logit "
            "scale, and ratios and overall errors on the log scale."
        )
    if any(result.prediction_interval is not None for result in pooled):
        yield "For a measure that enough sites gave, we computed a 95% prediction interval for a new site."
