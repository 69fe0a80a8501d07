"""What a methods paragraph says of tuning, thresholds and validation, and the whole paragraph of an evaluation."""

from collections.abc import Iterator
from importlib.metadata import version

from dsml_flower.report import flow_words, follow_up_words, study_sentences, two_stage_words
from dsml_flower.report.contents import Report
from dsml_flower.report.formats import joined, measure_name, percent, setting
from dsml_flower.report.prediction_words import scale_of, scores_whole_sites
from dsml_flower.report.scores import Measured, Scores, Tuning, Validation
from dsml_flower.support.text import counted

_SETTINGS = {"l1": "λ"}
_MEASURES = {
    "auc": "the area under the ROC curve",
    "concordance": "Harrell's concordance",
    "observed_over_expected": "the ratio of observed to expected",
    "calibration_intercept": "the calibration intercept (with the slope fixed at 1)",
    "rmse": "the root mean squared error",
    "mae": "the mean absolute error",
    "r_squared": "R²",
}
_DISCRIMINATION = ("auc", "average_precision", "concordance")
_CALIBRATION = ("observed_over_expected", "mean_error", "calibration_slope", "calibration_intercept")
_AT_A_THRESHOLD = (
    "accuracy",
    "balanced_accuracy",
    "sensitivity",
    "specificity",
    "positive_predictive_value",
    "negative_predictive_value",
    "net_benefit",
)


def of_evaluation(report: Report) -> str:
    """Return the methods paragraph of a study that scored a saved model."""
    return " ".join(_evaluation(report))


def _evaluation(report: Report) -> Iterator[str]:
    assert report.validation is not None
    records = f"{counted(report.rows, 'record')} at {counted(len(report.sites), 'site')}"
    yield f"We applied a saved model of {report.label}, without fitting it again, to {records}."
    if report.follow_up is not None:
        yield follow_up_words.methods(report.follow_up)
    elif report.event is not None:
        yield f"The event was {report.label} = {' or '.join(report.settings.get('positive') or [report.event])}."
    yield from events(report)
    if report.settings.get("where"):
        yield f"Records were eligible if {report.settings['where']}."
    if report.settings.get("complete-cases"):
        yield flow_words.complete_cases(report.rows_flow)
    elif report.keeps_gaps:
        yield study_sentences.KEPT_GAPS
    else:
        yield "A missing number, if any, was replaced by its mean in the model's training data."
    yield from flow_words.methods(report)
    if report.threshold is not None:
        yield f"A record was classified as an event from the model's {scale_of(report)} of {report.threshold:.4g}."
    yield from unscored(report, report.validation)
    yield from measures_used(report, report.validation.scores)
    yield from two_stage_words.methods_sentences(report.validation)
    for section in report.sections:
        yield from section.methods_sentences(report)
    approximate = [phrase for section in report.sections for phrase in section.approximations(report)]
    approximate += approximations(report)
    if approximate:
        yield f"The results agree only approximately with a pooled analysis for {joined(approximate)}."
    yield f"Each site scored its own records, with dsml-flower {version('dsml-flower')}."


def events(report: Report) -> Iterator[str]:
    """Yield the sentence on how many records had the event, unless a site withheld its count of a class."""
    is_counted = sum(count or 0 for count in report.class_counts.values()) == report.rows
    if report.event is not None and report.follow_up is None and is_counted:
        n_events = report.class_counts[report.event] or 0
        yield f"The event occurred in {counted(n_events, 'record')} ({percent(n_events / report.rows)})."


def sentences(report: Report) -> Iterator[str]:
    if report.tuning is not None:
        yield _tuning(report.tuning)
    if report.sigmoids is not None:
        yield "Probabilities were recalibrated by Platt's method, on cross-validated predictions."
    if report.threshold is not None:
        yield _threshold(report, report.threshold)
    if report.validation is not None:
        yield from _validation(report, report.validation)
    if report.test is not None:
        which = "of its own training data" if report.trained_on_test else "of a separate test set"
        yield f"We evaluated the fitted model on {counted(report.test.rows, 'record')} {which}."
    for scores in list(report.scored.values())[:1]:
        yield from measures_used(report, scores)
    if report.validation is not None:
        yield from two_stage_words.methods_sentences(report.validation)


def approximations(report: Report) -> list[str]:
    """A total has the scores only in bins."""
    scores = report.validation.scores if report.validation else None
    if isinstance(scores, Scores) and (scores.merged or report.masked):
        return ["the validation's curves and the measures that rank or classify"]
    return []


def _in_words(measure: str) -> str:
    return _MEASURES.get(measure, f"the {measure_name(measure)}")


def _tuning(tuning: Tuning) -> str:
    choices = []
    for name in tuning.chosen:
        values = dict.fromkeys(setting(candidate.settings[name]) for candidate in tuning.candidates)
        choices.append(f"{_SETTINGS.get(name, name)} from among {joined(list(values))}")
    return f"We chose {', and '.join(choices)}, by {_in_words(tuning.metric)} in cross-validation."


def _threshold(report: Report, threshold: float) -> str:
    sentence = f"A record was classified as an event from a predicted probability of {threshold:.4g}"
    measure, is_target, share = str(report.settings.get("threshold")).partition("=")
    if is_target:
        return f"{sentence}, which was chosen for a {measure} of {share} on cross-validated predictions."
    return f"{sentence}."


def _validation(report: Report, validation: Validation) -> Iterator[str]:
    if report.settings.get("cv") == "sites":
        yield f"We validated the model by internal-external cross-validation, {validation.method}."
    else:
        yield f"We validated the model internally, by {validation.method}."
        yield "The held-back records were drawn at random within each site, and the reported model is of all records."
    if report.tuning is not None:
        yield "The choice of settings was repeated without the records that were being scored."
    yield from unscored(report, validation)
    if validation.verdict is not None:
        yield "On the same records we compared the model with one that each site fitted alone."


def unscored(report: Report, validation: Validation) -> Iterator[str]:
    """Yield the sentence on the sites that a policy kept from being scored, or from being left out in turn."""
    if validation.left_out:
        sites = counted(len(validation.left_out), "site")
        yield f"The validation's measures lack {sites} with no such patients, or whose figures could have shown a few."
    elif scores_whole_sites(report) and validation.scores.rows < report.rows:
        yield (
            f"To protect their patients, some sites were not scored, so the measures rest on "
            f"{validation.scores.rows:,} of the {counted(report.rows, 'record')}."
        )


def measures_used(report: Report, scores: Measured) -> Iterator[str]:
    known = [name for name in scores.figures if scores.of(name) is not None]
    by_purpose: dict[str, list[str]] = {
        "discrimination": [name for name in known if name in _DISCRIMINATION],
        "calibration": [name for name in known if name in _CALIBRATION],
        "overall error": [name for name in known if name not in (*_DISCRIMINATION, *_CALIBRATION, *_AT_A_THRESHOLD)],
        "classification": [name for name in known if name in _AT_A_THRESHOLD],
    }
    clauses = [f"{purpose} by {joined(list(map(_in_words, names)))}" for purpose, names in by_purpose.items() if names]
    if clauses:
        yield f"We measured {'; '.join(clauses)}."
    if report.threshold is None and isinstance(scores, Scores) and scores.threshold is not None:
        yield f"For classification, the threshold was a {scale_of(report)} of {scores.threshold:.4g}."
    if isinstance(scores, Scores) and scores.calibration_curve and scores.decision_curve:
        yield "We drew a calibration curve and a decision curve."
