"""The paragraph that a paper's methods section needs on an additive model."""

from collections.abc import Iterator
from importlib.metadata import version

from dsml_flower.families import family_named
from dsml_flower.methods.additive.report import words
from dsml_flower.methods.additive.report.contents import Explanation
from dsml_flower.report import study_sentences, validation_sentences
from dsml_flower.report.calibration_at_times import CalibrationAtTimes
from dsml_flower.report.contents import Report
from dsml_flower.support.text import counted

SOURCE = "(Hastie and Tibshirani, 1986)"
_MAX_NAMED_COLUMNS = 20


def methods(report: Report, explanation: Explanation) -> str:
    return " ".join(_sentences(report, explanation))


def _sentences(report: Report, explanation: Explanation) -> Iterator[str]:
    family = family_named(explanation.family)
    columns = words.some_of(columns_of(report, explanation), _MAX_NAMED_COLUMNS)
    name = model_name(explanation)
    article = "an" if name[0] in "aeiou" else "a"
    yield (
        f"We fitted {article} {name} {SOURCE} of {report.label} on {columns}, to "
        f"{study_sentences.records_at_sites(report)}."
    )
    yield from study_sentences.outcome(report, family)
    if family.has_baseline_hazard:
        yield study_sentences.baseline(report, family)
    yield from validation_sentences.events(report)
    yield from on_the_terms(report, explanation)
    yield from study_sentences.offset_and_weights(report, "weights")
    yield from study_sentences.eligibility(report)
    yield study_sentences.complete_cases(report) or study_sentences.KEPT_GAPS
    yield from study_sentences.left_out_and_recoded(report)
    for section in report.sections:
        if not isinstance(section, CalibrationAtTimes):
            yield from section.methods_sentences(report)
    yield from validation_sentences.sentences(report)
    for section in report.sections:
        if isinstance(section, CalibrationAtTimes):
            yield from section.methods_sentences(report)
    if report.privacy is None:
        yield f"To protect the patients, their counts by cell were rounded to the nearest {explanation.rounded_to}."
    masked = ", masked so that only their totals were seen" if report.masked else ""
    sums = "sums" if report.privacy is None else "noisy sums"
    yield (
        f"No record left a site: the model was fitted with dsml-flower {version('dsml-flower')} from {sums} over each "
        f"site's records{masked}."
    )


def model_name(explanation: Explanation) -> str:
    """Return a name such as `additive logistic regression`."""
    family = family_named(explanation.family)
    if not family.has_ratios:  # An "additive linear regression" would be a contradiction.
        return "additive regression"
    name = family.model_name(len(explanation.classes))
    if family.has_baseline_hazard:  # An "additive hazards" model is another thing.
        return f"generalised additive {name}"
    return f"additive {name}"


def columns_of(report: Report, explanation: Explanation) -> list[str]:
    """Return the model's columns, in the order of the file."""
    order = {name: position for position, name in enumerate(report.columns)}
    return sorted((curve.column for curve in explanation.curves), key=lambda name: order.get(name, len(order)))


def on_the_terms(report: Report, explanation: Explanation) -> Iterator[str]:
    """Yield the sentences on how the terms were made. A manuscript cites whoever they name in brackets."""
    if report.privacy is None:
        yield (
            "Each measurement entered as a step function on cells between its quantiles, and each category by its "
            "levels."
        )
    else:
        yield from _on_a_private_fit(explanation)
    yield (
        "Each term had a Gaussian prior that smoothed neighbouring steps and shrank levels towards their mean, with "
        "variances that maximised an approximate marginal likelihood (Wood and Fasiolo, 2017)."
    )
    if report.privacy is None and report.settings.get("pairs") != 0:
        kept = counted(len(explanation.pairs), "pair") if explanation.pairs else "none"
        yield (
            "We screened pairs of predictors for interaction (Lou, Caruana, Gehrke and Hooker, 2013) by score "
            f"tests, and kept {kept}."
        )
    yield (
        "Each term was centred on the patients, and its importance is its mean absolute contribution to their linear "
        "predictor. We give the terms without confidence intervals."
    )


def _on_a_private_fit(explanation: Explanation) -> Iterator[str]:
    yield (
        "Each measurement entered as a step function on cells chosen from noisy counts within its stated bounds, and "
        "each category by its levels, with the rare ones pooled. The model had no interactions."
    )
    bounded = "weighted" if explanation.classes else "clipped"
    yield f"It was fitted in a fixed number of Newton steps, on noisy sums of residuals that were {bounded} to a bound."
