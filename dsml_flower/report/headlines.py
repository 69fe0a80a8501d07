"""The sentences that every view of a study has: what it found, and what it did."""

from collections import Counter
from collections.abc import Iterator

from dsml_flower.report import flow_words, follow_up_words, two_stage_words
from dsml_flower.report.contents import Report
from dsml_flower.report.formats import capitalised, figure, fixed, measure_name, percent, settings_of
from dsml_flower.report.framing import framing_of
from dsml_flower.report.prediction_words import bound_of, scale_of, scores_whole_sites, with_interval
from dsml_flower.report.scores import Measured, Scores, Validation
from dsml_flower.support.setting_names import spelled
from dsml_flower.support.text import counted, quoted

_CALIBRATION = {
    "observed_over_expected": "observed / expected",
    "calibration_slope": "slope",
    "calibration_intercept": "intercept",
}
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
        has_tried = any(section.is_scored_unasked for section in report.sections)
        remedy = "other patients, in a ⟦test⟧ file" if has_tried or report.privacy else "⟦cv=5⟧ or ⟦holdout=0.2⟧"
        lines.append(spelled(f"The model was not scored on unseen rows: use {remedy}."))
    return lines


def account(report: Report) -> list[str]:
    """Return the sentences on which rows were used, and for what."""
    framing = framing_of(report)
    masked = ", with every sum masked" if report.masked else ""
    where = f"at {counted(len(report.sites), 'site')}, in {counted(report.trips, 'trip')}{masked}"
    if report.privacy is not None:
        return [f"{framing.action} {report.privacy.about_patients} (a noisy count) {where}."]
    sentences = flow_words.summary(report, framing.steps_shown_if_zero)
    if report.follow_up is not None:
        sentences.append(follow_up_words.summary(report.follow_up))
    return [*sentences, f"{framing.action} {counted(report.rows, 'row')} {where}."]


def _tested(report: Report, scores: Measured) -> Iterator[str]:
    """Yield the sentences on the scores of a test file."""
    measure, value = _leading(scores)
    n_rows = counted(scores.rows, "row")
    if report.trained_on_test:
        yield f"Training {measure} (the test file is a site's own): {value} on {n_rows}."
    else:
        yield f"Test {measure}: {value} on {n_rows}."
    yield from _calibration(scores)
    yield from _beside(report, scores, "Training accuracy" if report.trained_on_test else "Test accuracy")


def _validated(report: Report, validation: Validation) -> Iterator[str]:
    """Yield the sentences on the held-back scores, and on whether the shared model beats each site's own."""
    overall = validation.scores
    leading = _leading_measure(overall)
    if leading in validation.two_stage and validation.two_stage[leading].stands_for(overall.rows):
        yield from _over_sites(report, validation, leading)
    else:
        yield from _over_rows(report, validation)
    # Risks of an event are judged by the AUC and their calibration. Their accuracy is in the table of scores.
    yield from _beside(report, overall, "Accuracy" if len(report.classes) > 2 else None)
    if scores_whole_sites(report):
        yield from _miscalibrated(validation)
    verdicts = Counter(site.verdict.words for site in validation.sites if site.verdict)
    if set(verdicts) - _UNDECIDED:
        tallies = [f"{verdict} at {counted(verdicts[verdict], 'site')}" for verdict in sorted(verdicts, key=len)]
        yield f"The shared model against each site's own: {', '.join(tallies)}."


def _over_sites(report: Report, validation: Validation, leading: str) -> Iterator[str]:
    """Yield the two-stage summaries, whose intervals allow for the differences between sites."""
    summaries = validation.two_stage
    sites = two_stage_words.sites_in_words(summaries[leading])
    mean = two_stage_words.mean_in_words(leading, summaries[leading], named=True)
    how = "" if report.is_evaluation else f", by {validation.method}"
    yield f"{capitalised(measure_name(leading))}, random-effects mean of {sites}: {mean}{how}."

    titles = {name: title for name, title in _CALIBRATION.items() if name in summaries}
    calibration = []
    for name, title in titles.items():
        summary = summaries[name]
        if summary.pooled is not None:
            other_sites = "" if summary.sites == summaries[leading].sites else f" at {summary.sites} sites"
            calibration.append(f"{title} {two_stage_words.mean_in_words(name, summary)}{other_sites}")
    if calibration:
        yield f"Calibration: {', '.join(calibration)}."

    titles = {leading: measure_name(leading)} | titles
    predicted = [name for name in titles if two_stage_words.at_a_new_site(summaries[name]).value is not None]
    if predicted:
        spans = [f"{titles[name]} {two_stage_words.prediction_in_words(name, summaries[name])}" for name in predicted]
        yield f"At a new site (95% prediction interval): {', '.join(spans)}."
    cautions = list(two_stage_words.cautions({title: summaries[name] for name, title in titles.items()}))
    if cautions:
        yield " ".join(cautions)

    overall = validation.scores
    stacked = [f"{titles[name]} {with_interval(name, overall.figures[name])}" for name in list(titles)[:2]]
    rows = counted(overall.rows, "row" if report.is_evaluation else "held-back row")
    yield f"For these sites alone, with their {rows} stacked: {', '.join(stacked)}."


def _over_rows(report: Report, validation: Validation) -> Iterator[str]:
    """Yield the measures of all rows together. Where whole sites were scored, say why no summary of them leads."""
    overall = validation.scores
    measure, value = _leading(overall)
    if report.is_evaluation:
        yield f"{capitalised(measure)}: {value}."
    else:
        yield f"{capitalised(measure)} on {counted(overall.rows, 'held-back row')}: {value}, by {validation.method}."
    yield from _calibration(overall)
    if not validation.two_stage:
        return
    name, summary = next(iter(validation.two_stage.items()))
    sites = two_stage_words.sites_in_words(summary)
    if summary.pooled is None:
        over_sites = f"{measure_name(name)} is known at {sites}. {next(two_stage_words.cautions({name: summary}))}"
    else:
        mean = two_stage_words.mean_in_words(name, summary)
        over_sites = f"random-effects mean of the {measure_name(name)} at {sites} is {mean}."
    yield f"That stacks the rows, and holds for these sites alone. The {over_sites}"


def _leading_measure(scores: Measured) -> str:
    """Return the key of the measure that comes first."""
    if not isinstance(scores, Scores):
        return next(iter(scores.figures))
    if scores.of("concordance") is not None:  # The classes are ordered.
        return "concordance"
    return "auc" if scores.leads_with_auc else scores.measure


def _leading(scores: Measured) -> tuple[str, str]:
    """Return the name and the value of the measure that comes first."""
    name = _leading_measure(scores)
    if isinstance(scores, Scores) and not scores.leads_with_auc:
        return measure_name(name), bound_of(scores, name) + percent(scores.score, 2)
    return measure_name(name), with_interval(name, scores.figures[name], named=True)


def _calibration(scores: Measured) -> Iterator[str]:
    """Yield the sentence on the calibration, if any measure of it is known."""
    known = [name for name in _CALIBRATION if scores.of(name) is not None]
    figures = [f"{_CALIBRATION[name]} {with_interval(name, scores.figures[name])}" for name in known]
    if figures:
        yield f"Calibration: {', '.join(figures)}."


def _beside(report: Report, scores: Measured, accuracy_name: str | None) -> Iterator[str]:
    """Yield what the leading figure must be read with. The accuracy is wanted only if it is given a name."""

    def shown(measure: str) -> str:
        return with_interval(measure, scores.figures[measure])

    if not isinstance(scores, Scores):
        return
    if report.threshold is not None and scores.of("sensitivity") is not None:
        is_stacked = report.validation and report.validation.two_stage and scores is report.validation.scores
        where = ", for these sites alone" if is_stacked else ""
        yield f"Sensitivity {shown('sensitivity')}, specificity {shown('specificity')}{where}."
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
        if _leading_measure(scores) == "concordance":
            yield f"The concordance is over the pairs of rows of different classes at one site. {losses}."
        else:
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
