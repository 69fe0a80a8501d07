"""What the Methods say of multiple imputation and of propensity weights."""

from collections.abc import Iterator
from dataclasses import replace

from dsml_flower.analyses.plan.manuscript.findings.model_lines import terms_in_words
from dsml_flower.analyses.plan.manuscript.numbers import MINUS
from dsml_flower.analyses.plan.manuscript.subject import Subject
from dsml_flower.methods.regression.imputation.chains.section import ChainsSection
from dsml_flower.methods.regression.imputation.gaps.section import MissingValuesSection
from dsml_flower.methods.regression.imputation.pooling.section import PoolingSection
from dsml_flower.methods.regression.propensity.section import PropensitySection
from dsml_flower.report.formats import joined
from dsml_flower.support.notices import IMPUTED_AT_A_SITE

# The Methods have a place of their own for each of these.
OF_IMPUTATION_AND_WEIGHTS = (MissingValuesSection, ChainsSection, PoolingSection, PropensitySection)
_REGRESSIONS = {"linear": "measurements", "logistic": "two classes", "multinomial": "more classes"}
_OF_SURVIVAL = "the event and the Nelson-Aalen estimate of the cumulative hazard (White and Royston, 2009)"


def _chains(subject: Subject, chains: ChainsSection) -> Iterator[str]:
    """The supplement lists each analysis's columns, so these sentences can be those of several."""
    used = {column.model for column in chains.columns}
    yield (
        f"We took missing values to be missing at random, and imputed them {chains.n_chains} times by chained "
        "equations (van Buuren and Groothuis-Oudshoorn, 2011)."
    )
    regressions = [f"{model} regression for {kind}" for model, kind in _REGRESSIONS.items() if model in used]
    yield f"We used {joined(regressions)}."
    predictors = ["the analysis's other variables"]
    auxiliary = [subject.names.bare(column) for column in subject.report.settings.get("auxiliary", ())]
    if auxiliary:
        predictors.append(f"auxiliary variables ({joined(auxiliary)})")
    if chains.has_products:
        predictors.append("the outcome's products with the variables of an interaction")
    if chains.outcome_kind != "none" and not chains.models_outcome:
        predictors.append(_OF_SURVIVAL if chains.outcome_kind == "survival" else "the outcome")
    yield f"The predictors were {', and '.join(predictors)}."
    if chains.models_outcome:
        yield chains.sentence_on_outcome_model()
    levels = [name for name, has in (("site", chains.has_site_effects), ("cluster", chains.has_clusters)) if has]
    if levels:
        yield f"The imputation models had a random intercept for each {' and each '.join(levels)}."
    yield "Their parameters were drawn by data augmentation, from totals over the sites (Tanner and Wong, 1987)."
    yield from _lacking_at_sites(subject)
    yield "Any spline, interaction or other derived term was computed from the imputed values."


def _lacking_at_sites(subject: Subject) -> Iterator[str]:
    columns_by_sites: dict[tuple[str, ...], list[str]] = {}
    for note in subject.report.notes:
        if note.code == IMPUTED_AT_A_SITE and note.sites:
            columns_by_sites.setdefault(note.sites, []).extend(map(subject.names.bare, note.columns))
    for sites, columns in columns_by_sites.items():
        which = joined(list(map(subject.names.site_in_sentence, sites)))
        yield f"No value of {joined(columns)} was recorded at {which}."
    if columns_by_sites:
        yield (
            "We imputed a variable that a site wholly lacked on the assumption that it related to the other variables "
            "there as it did at the other sites."
        )


def imputation(subject: Subject) -> Iterator[str]:
    report = subject.report
    chains = report.section(ChainsSection)
    if chains is not None:
        yield from _chains(subject, chains)
    gaps = report.section(MissingValuesSection)
    if gaps is not None:
        sentences = gaps.methods_sentences(report)
        yield from sentences[1:] if gaps.columns else sentences  # The first gives the numbers, as the Results do.
    estimates = subject.estimates
    if estimates is None or not estimates.imputations:
        return
    if estimates.intervals == "none":
        yield "We fitted the model to each imputed data set, and averaged the coefficients."
    else:
        yield (
            "We fitted the model to each imputed data set, and pooled the estimates by Rubin's rules, with Barnard and "
            "Rubin's degrees of freedom."
        )


def imputation_in_validation(subject: Subject) -> Iterator[str]:
    report = subject.report
    section = report.section(PoolingSection)
    if section is None:
        return
    if report.validation is not None or report.tuning is not None:
        yield f"Each training set was imputed {section.imputations_in_a_fold} times from its own patients alone."
    if report.scored:
        yield (
            "The patients who were scored were not imputed by chained equations, which would use their outcome: a "
            "missing value took one fixed value from the training data, as it would in use."
        )


def propensity_weights(subject: Subject) -> Iterator[str]:
    """Each sentence holds one thing in which analyses may differ, so that what they share is said once."""
    section = subject.report.section(PropensitySection)
    if section is None:
        return
    names = subject.names
    column, control, treated = section.treatment
    yield (
        f"We estimated each patient's propensity score p, the probability of being among the treated "
        f"({names.group(column, treated)}) rather than the controls ({names.group(column, control)}), by logistic "
        "regression (Rosenbaum and Rubin, 1983)."
    )
    yield _terms_of_the_score(subject, section)
    if section.imputations > 1:
        yield "The score was estimated in each imputed data set, and the standardised differences were averaged."
    # The section's first sentence is on the score, with the formula as it was typed.
    _, *on_the_weights = replace(section, imputations=1).methods_sentences(subject.report)
    yield from (text.replace(" - ", f" {MINUS} ") for text in on_the_weights)


def _terms_of_the_score(subject: Subject, section: PropensitySection) -> str:
    names = subject.names
    lines = [line.term for line in section.coefficients] + [line.term for line in section.balance]
    terms = terms_in_words(names, lines)
    factors = [factor for line in section.coefficients for factor in names.factors(line.term)]
    splines = dict.fromkeys(names.bare(factor.variable) for factor in factors if factor.is_spline)
    further = [f"a natural cubic spline of {name}" for name in splines]
    if section.has_site:
        further.append("an intercept for each site")
    with_further = f", with {joined(further)}" if further else ""
    return f"The score was predicted from {terms}{with_further}."
