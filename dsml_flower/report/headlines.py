"""The sentences that every view of a study has: what it found, and what it did."""

from collections import Counter
from collections.abc import Iterator

from dsml_flower.report import flow_words, follow_up_words
from dsml_flower.report.contents import Report
from dsml_flower.report.formats import capitalised, figure, fixed, measure_name, percent, settings_of
from dsml_flower.report.framing import framing_of
from dsml_flower.report.prediction_words import bound_of, scale_of, scores_whole_sites, with_interval
from dsml_flower.report.scores import Measured, Scores, Validation
from dsml_flower.support.setting_names import spelled
from dsml_flower.support.text import counted, quoted

_CALIBRATION = {"observed_over_expected": "observed / expected", "calibration_slope": "slope"}
_UNDECIDED = {"too few rows to tell", "too few of a class to tell"}
_SMALLEST_RATIO = 1e-9  # It stands in for 0 at a site without events.
_NOTABLE_AUC_GAP = 0.03  # between the AUC over all sites and that within them


def results(report: Report) -> list[str]:
    """Return what a reader wants first. A study whose result is a table may need no such sentence."""
    lines: list[str] = []
    if report.test:
        lines += _tested(report, report.test)
    if report.validation:
        lines += _validated(report, report.validation)
    if report.threshold is not None:
        event = quoted(report.event or "")
        lines.append(f"It predicts {event} from a {scale_of(report)} of {report.threshold:.4g} on.")
    tuning = report.tuning
    if tuning:
        among = counted(len(tuning.candidates), "setting")
        lines.append(f"Chosen by {measure_name(tuning.metric)} among {among}: {settings_of(tuning.chosen)}.")
    for section in report.sections:
        lines += section.headlines(report)
    if not report.scored and not report.has_result_besides_scores:
        lines.append(spelled("The model was not scored on unseen rows: use ⟦cv=5⟧ or ⟦holdout=0.2⟧."))
    return lines


def account(report: Report) -> list[str]:
    """Return the sentences on which rows were used, and for what."""
    framing = framing_of(report)
    sentences = flow_words.summary(report, framing.steps_shown_if_zero)
    if report.follow_up is not None:
        sentences.append(follow_up_words.summary(report.follow_up))
    masked = ", with every sum masked" if report.masked else ""
    where = f"at {counted(len(report.sites), 'site')}, in {counted(report.trips, 'trip')}{masked}"
    return [*sentences, f"{framing.action} {counted(report.rows, 'row')} {where}."]


def _tested(report: Report, scores: Measured) -> Iterator[str]:
    """Yield the sentences on the scores of a test file."""
    measure, value = _leading(scores)
    n_rows = counted(scores.rows, "row")
    if report.trained_on_test:
        yield f"Training {measure} (the test file is a site's own): {value} on {n_rows}."
    else:
        yield f"Test {measure}: {value} on {n_rows}."
    yield from _beside(report, scores, "Training accuracy" if report.trained_on_test else "Test accuracy")


def _validated(report: Report, validation: Validation) -> Iterator[str]:
    """Yield the sentences on the held-back scores, and on whether the shared model beats each site's own."""
    overall = validation.scores
    measure, value = _leading(overall)
    if report.is_evaluation:
        yield f"{capitalised(measure)}: {value}."
    else:
        yield f"{capitalised(measure)} on {counted(overall.rows, 'held-back row')}: {value}, by {validation.method}."
    # Risks of an event are judged by the AUC and their calibration. Their accuracy is in the table of scores.
    yield from _beside(report, overall, "Accuracy" if len(report.classes) > 2 else None)
    if scores_whole_sites(report):
        yield from _miscalibrated(validation)
    verdicts = Counter(site.verdict.words for site in validation.sites if site.verdict)
    if set(verdicts) - _UNDECIDED:
        tallies = [f"{verdict} at {counted(verdicts[verdict], 'site')}" for verdict in sorted(verdicts, key=len)]
        yield f"The shared model against each site's own: {', '.join(tallies)}."


def _leading(scores: Measured) -> tuple[str, str]:
    """Return the name and the value of the measure that comes first."""
    if not isinstance(scores, Scores):
        name, estimate = next(iter(scores.figures.items()))
        return measure_name(name), with_interval(name, estimate, named=True)
    if scores.leads_with_auc:
        return "AUC", with_interval("auc", scores.figures["auc"], named=True)
    return measure_name(scores.measure), bound_of(scores, scores.measure) + percent(scores.score, 2)


def _beside(report: Report, scores: Measured, accuracy_name: str | None) -> Iterator[str]:
    """Yield what the leading figure must be read with. The accuracy is wanted only if it is given a name."""

    def shown(measure: str) -> str:
        return with_interval(measure, scores.figures[measure])

    calibration = [f"{title} {shown(name)}" for name, title in _CALIBRATION.items() if scores.of(name) is not None]
    if calibration:
        yield f"Calibration: {', '.join(calibration)}."
    if not isinstance(scores, Scores):
        return
    if report.threshold is not None and scores.of("sensitivity") is not None:
        yield f"Sensitivity {shown('sensitivity')}, specificity {shown('specificity')}."
    if scores.leads_with_auc:
        yield from _beside_auc(report, scores, accuracy_name)
    else:
        yield _against_guessing(scores)
        if scores.auc is not None and scores_whole_sites(report):
            yield f"AUC: {shown('auc')}."
    within = scores.auc_within_sites
    if within is not None and (scores.auc or 0) - within >= _NOTABLE_AUC_GAP:
        yield (
            f"The AUC is {fixed(within)} within sites. Its {fixed(scores.auc)} over all sites also rewards telling "
            "the sites apart."
        )


def _beside_auc(report: Report, scores: Scores, accuracy_name: str | None) -> Iterator[str]:
    """Yield what goes with a leading AUC: the losses of several classes, and the accuracy if it says anything."""
    if len(report.classes) > 2:
        brier = bound_of(scores, "brier") + figure("brier", scores.of("brier"))
        losses = f"Brier score {brier}, log loss {bound_of(scores, 'log_loss')}{fixed(scores.log_loss)}"
        yield f"That is each class against the rest, averaged. {losses}."
    if scores.partly_withheld:
        yield "These figures are without the classes that sites withheld."
    # A risk of a rare event seldom reaches one half, so the accuracy at that threshold says nothing of the model.
    is_risk = len(report.classes) == 2 and scores.measure == "balanced_accuracy"  # That measure marks a rare class.
    if accuracy_name and not is_risk and report.threshold is None:
        guess = ""
        if not scores.partly_withheld:
            guess = f" Always guessing the commonest class gives {percent(scores.baseline_accuracy, 2)}."
        value = bound_of(scores, "accuracy") + percent(scores.accuracy, 2)
        yield f"{accuracy_name}: {value} on {counted(scores.rows, 'row')}.{guess}"


def _against_guessing(scores: Scores) -> str:
    """Return the sentence that sets the accuracy against always guessing the commonest class."""
    guess = "Always guessing the commonest class"
    baseline = scores.baseline_accuracy
    if baseline is None:
        return f"{guess} cannot be scored: the sites withheld their class counts."
    unwithheld = scores.unwithheld
    if unwithheld:
        return (
            f"On the {counted(unwithheld.rows, 'row')} whose classes were not withheld, the accuracy is "
            f"{percent(unwithheld.accuracy, 2)}. {guess} gives {percent(baseline, 2)} there."
        )
    if scores.measure == "accuracy":
        return f"{guess} gives {percent(baseline, 2)}."
    return (
        f"{guess} gives {percent(scores.baseline_balanced_accuracy, 2)}. In plain accuracy, the model has "
        f"{bound_of(scores, 'accuracy')}{percent(scores.accuracy, 2)} and that guess {percent(baseline, 2)}."
    )


def _miscalibrated(validation: Validation) -> Iterator[str]:
    """Name the site that is furthest from its expected events, among those whose interval leaves out 1."""
    ratios = {}
    for site in validation.sites:
        if site.scores is None or "observed_over_expected" not in site.scores.figures:
            continue
        value, low, high = site.scores.figures["observed_over_expected"]
        if value is not None and low is not None and high is not None and not low <= 1 <= high:
            ratios[site.name] = value
    if ratios and len(validation.sites) > 1:
        worst = max(ratios, key=lambda site: _factor_from_one(ratios[site]))
        yield (
            f"The events differ from those expected at {len(ratios)} of {len(validation.sites)} sites: site "
            f"{quoted(worst)} has {ratios[worst]:.2f} times as many."
        )


def _factor_from_one(ratio: float) -> float:
    """Return how far a ratio is from 1 in either direction, so that both 0.5 and 2 give 2."""
    return max(ratio, 1 / max(ratio, _SMALLEST_RATIO))
