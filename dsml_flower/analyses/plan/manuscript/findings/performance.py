"""How well a model predicts: overall, at each site, and in the curves that a paper on a risk score shows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from dsml_flower.analyses.plan.manuscript import numbers
from dsml_flower.analyses.plan.manuscript.capitals import opening
from dsml_flower.analyses.plan.manuscript.content import Note, Protection, Row, Table
from dsml_flower.analyses.plan.manuscript.drawing.shapes import Forest, ForestRow
from dsml_flower.analyses.plan.manuscript.findings.by_site import ALL_SITES, MEAN, NEW_SITE
from dsml_flower.analyses.plan.manuscript.findings.figures import in_forests, in_panels
from dsml_flower.analyses.plan.manuscript.numbers import DASH
from dsml_flower.analyses.plan.manuscript.subject import Subject
from dsml_flower.report import prediction_charts, two_stage_words
from dsml_flower.report.calibration_at_times import CalibrationAtTimes
from dsml_flower.report.charts import COLOURS, Plot, Series, square
from dsml_flower.report.formats import SHARES, joined, measure_name
from dsml_flower.report.prediction_words import known_measures, scale_of
from dsml_flower.report.scores import Estimate, Measured, RiskAtTime, Scores, Validation
from dsml_flower.report.two_stage import TwoStage

_RATIO = "observed_over_expected"
_NAMES = {"concordance": "C statistic", _RATIO: "observed/expected ratio", "r_squared": "R²"}
_ABBREVIATIONS = {
    "auc": "AUC, area under the receiver operating characteristic curve",
    "mae": "MAE, mean absolute error",
    "rmse": "RMSE, root mean squared error",
}
_LEADING = ("auc", "concordance", "rmse", "mean_deviance", _RATIO, "calibration_slope", "calibration_intercept")
_IN_THE_OUTCOMES_UNIT = ("rmse", "mae", "mean_error", "mean_deviance")
_DECIMALS = {_RATIO: 2, "calibration_slope": 2, "calibration_intercept": 2, "net_benefit": 4, "brier": 4}
_MAX_IN_SENTENCE = 3
_DASH_NOTE = "A dash marks a figure that is undefined, or withheld to protect a few patients."


def performance(subject: Subject) -> list[str]:
    """Add the tables and figures, and return the sentences on them."""
    report = subject.report
    if not report.scored:
        return []
    scored = {_setting(subject, name): scores for name, scores in report.scored.items()}
    measures = [name for name in known_measures(report) if any(s.of(name) is not None for s in scored.values())]
    measures.sort(key=lambda name: _LEADING.index(name) if name in _LEADING else len(_LEADING))
    table = subject.exhibits.add(_overall(subject, scored, measures))
    sentences = []
    for setting, scores in scored.items():
        known = [name for name in measures if scores.of(name) is not None][:_MAX_IN_SENTENCE]
        clauses = [
            f"the {name_of_measure(name)} was {numbers.in_sentence(figure_of(name, scores.figures[name]))}"
            for name in known
        ]
        if clauses:
            sentences.append(f"In {setting}, {joined(clauses)} ({table}).")
    sentences += _curves(subject, scored)
    if report.validation is not None:
        sentences += _by_site(subject, report.validation, measures)
    return sentences


def _setting(subject: Subject, scored: str) -> str:
    """Return the words for what was scored, given its key in `Report.scored`."""
    report = subject.report
    if report.scored[scored] is report.test:
        return "the training data" if report.trained_on_test else "the test data"
    if report.is_evaluation:
        return "the development data" if subject.is_apparent else "external validation"
    return "internal-external cross-validation" if report.settings.get("cv") == "sites" else "internal validation"


def name_of_measure(measure: str) -> str:
    return _NAMES.get(measure, measure_name(measure))


def figure_of(measure: str, estimate: Estimate) -> str:
    value, low, high = estimate
    if value is None:
        return DASH
    if low == high:  # An interval of no width would claim a certainty that there is not.
        low = high = None
    if estimate.bound:
        return (">" if estimate.bound == "over" else "<") + figure_of(measure, Estimate(value))
    if measure in SHARES:
        return numbers.risk(value, low, high)
    if measure in _IN_THE_OUTCOMES_UNIT:
        return numbers.difference(value, low, high)
    if measure == _RATIO and low:
        return numbers.ratio(value, low, high)
    return numbers.interval(value, low, high, lambda number: numbers.fixed(number, _DECIMALS.get(measure, 3)))


def _cells(measures: Sequence[str], scores: Measured) -> list[str]:
    return [f"{scores.rows:,}", *(figure_of(name, scores.figures.get(name, Estimate())) for name in measures)]


def _abbreviations(measures: Sequence[str]) -> str:
    names = [_ABBREVIATIONS[name] for name in measures if name in _ABBREVIATIONS]
    return "; ".join(sorted([*names, "CI, confidence interval"])) + "."


def _overall(subject: Subject, scored: dict[str, Measured], measures: Sequence[str]) -> Table:
    names = [f"{subject.unit}s", *map(name_of_measure, measures)]
    columns = [_cells(measures, scores) for scores in scored.values()]
    rows = [Row([opening(name), *cells]) for name, *cells in zip(names, *columns, strict=True)]
    header = ["Measure", *(f"{opening(setting.removeprefix('the '))} (95% CI)" for setting in scored)]
    notes = list(dict.fromkeys(note for scores in scored.values() for note in _cautions(subject, scores)))
    if "concordance" in measures:
        notes.append("The C statistic is over pairs of patients at the same site.")
    if any(DASH in cells for cells in columns):
        notes.append(_DASH_NOTE)
    caption = subject.captioned(f"Performance of the model of {subject.outcome}")
    if subject.report.is_evaluation:
        caption = subject.part.title or caption
    return Table(caption, header, rows, [*notes, _abbreviations(measures)])


def _cautions(subject: Subject, scores: Measured) -> Iterator[Note]:
    if not isinstance(scores, Scores):
        return
    if scores.threshold is not None:
        yield f"Classification is at a {scale_of(subject.report)} of {numbers.plain(float(f'{scores.threshold:.4g}'))}."
    if scores.merged:
        yield Protection(
            "To protect patients, predictions were grouped, so some figures are approximate or only bounds."
        )
    if scores.partly_withheld:
        yield Protection(
            "But for the accuracy and the Brier score, the figures lack any site that withheld a rare class."
        )
    if len(subject.report.classes) > 2:
        yield "The AUC is of each class against the rest, averaged."


def _curves(subject: Subject, scored: dict[str, Measured]) -> list[str]:
    classified = {setting: scores for setting, scores in scored.items() if isinstance(scores, Scores)}
    series = [
        Series(setting, scores.roc, COLOURS[index])
        for index, (setting, scores) in enumerate(classified.items())
        if scores.roc
    ]
    roc = square("ROC curve", f"1 {numbers.MINUS} specificity", "sensitivity", series)
    plots = [] if roc is None else [roc]
    notes = ["ROC, receiver operating characteristic."] if plots else []
    groups = {setting: scores.calibration_curve for setting, scores in classified.items() if scores.calibration_curve}
    if groups:
        plots.append(prediction_charts.calibration_plot("calibration plot", "predicted risk", "observed risk", groups))
        notes.append(
            "Calibration is in groups of predicted risk, with 95% confidence intervals; the diagonal is ideal."
        )
    plots += _decision_curve(subject)
    if not plots:
        return []
    titles = joined([plot.title for plot in plots])
    where = "" if subject.report.is_evaluation else f" in {joined(list(classified))}"
    (figure,) = in_panels(subject.captioned(titles + where), plots, notes)
    return [f"{opening(subject.exhibits.add(figure))} shows the {titles}."]


def _decision_curve(subject: Subject) -> list[Plot]:
    plot = prediction_charts.decision_curve(subject.report)
    if plot is None:
        return []
    scored = subject.report.scored
    names = {name: "model" if len(scored) == 1 else f"model, {_setting(subject, name)}" for name in scored}
    series = [line._replace(name=names.get(line.name, line.name)) for line in plot.series]
    return [replace(plot, title="decision curve", series=series)]


def _by_site(subject: Subject, validation: Validation, known: Sequence[str]) -> list[str]:
    sites = {site.name: site.scores for site in validation.sites if site.scores is not None}
    measures = [name for name in known if name in _LEADING] or list(known[:1])
    if len(sites) < 2 or not measures:
        return []
    rows = [Row([subject.names.site(site), *_cells(measures, scores)]) for site, scores in sites.items()]
    rows.append(Row([ALL_SITES, *_cells(measures, validation.scores)], is_bold=True))
    summaries = {name: validation.two_stage[name] for name in measures if name in validation.two_stage}
    notes: list[Note] = list(
        two_stage_words.cautions({f"the {name_of_measure(name)}": summary for name, summary in summaries.items()})
    )
    if any(summary.pooled for summary in summaries.values()):
        columns = [_summary_cells(name, summaries.get(name)) for name in measures]
        lines = zip((MEAN, NEW_SITE, "I²"), *columns, strict=True)
        rows += [Row([name, "", *cells]) for name, *cells in lines if set(cells) != {DASH}]
    if any(DASH in row.cells for row in rows):
        is_withheld = validation.left_out or any(summary.withheld for summary in summaries.values())
        notes.append(Protection(_DASH_NOTE) if is_withheld else _DASH_NOTE)
    header = ["Site", opening(f"{subject.unit}s"), *(f"{opening(name_of_measure(name))} (95% CI)" for name in measures)]
    table = Table(subject.captioned("Performance at each site"), header, rows, [*notes, _abbreviations(measures)])
    references = [subject.exhibits.supplement(table)]

    leading = measures[0]
    summary = summaries.get(leading)
    if summary is None or summary.pooled is None:
        return [f"{opening(references[0])} gives the performance at each site."]
    named = [(subject.names.site(site), scores.figures.get(leading, Estimate())) for site, scores in sites.items()]
    caption = subject.captioned(f"{name_of_measure(leading)} at each site")
    figures = in_forests(caption, _forest(leading, named, summary), [_abbreviations([leading])])
    references += map(subject.exhibits.supplement, figures)
    mean, prediction, _ = _summary_cells(leading, summary)
    at_new_site = "" if prediction == DASH else f", with a 95% prediction interval of {prediction}"
    return [
        f"Over {two_stage_words.sites_in_words(summary)}, the random-effects mean of the {name_of_measure(leading)} "
        f"was {numbers.in_sentence(mean)}{at_new_site} ({'; '.join(references)})."
    ]


def _summary_cells(measure: str, summary: TwoStage | None) -> list[str]:
    """Return the mean over sites, the prediction interval and I²."""
    if summary is None or summary.pooled is None:
        return [DASH] * 3
    prediction = numbers.ends_of(figure_of(measure, two_stage_words.at_a_new_site(summary))) or DASH
    return [figure_of(measure, two_stage_words.mean_of(summary)), prediction, numbers.percent(summary.pooled.i_squared)]


def _forest(measure: str, sites: Sequence[tuple[str, Estimate]], summary: TwoStage) -> Forest:
    rows = []
    for name, estimate in sites:
        drawn = Estimate() if estimate.bound else estimate
        rows.append(ForestRow(name, figure_of(measure, estimate), *drawn))
    mean, prediction, _ = _summary_cells(measure, summary)
    centre = two_stage_words.mean_of(summary)
    rows.append(ForestRow(MEAN, mean, *centre, is_summary=True))
    if prediction != DASH:
        _, low, high = two_stage_words.at_a_new_site(summary)
        rows.append(ForestRow(NEW_SITE, prediction, None, low, high, is_summary=True))
    return Forest(name_of_measure(measure), rows, is_logarithmic=False, mark=centre.value)


def calibration_at_times(subject: Subject, section: CalibrationAtTimes) -> list[str]:
    header = ["Observed risk (95% CI)", "Expected risk", "Observed/expected ratio (95% CI)"]
    notes: list[Note] = [f"The observed risk is {section.estimator}. CI, confidence interval."]
    if section.spacing is not None:
        notes.append(Protection("To protect patients, the counts were rounded, and the intervals allow for that."))
    where = " in the test data" if section.is_of_test_file else ""
    rows = [Row([opening(subject.at(result.time)), *_risk_cells(result.overall)]) for result in section.results]
    caption = subject.captioned(f"Observed and expected risk of {subject.outcome}{where}")
    references = [subject.exhibits.add(Table(caption, ["Time", *header], rows, _with_dash_note(notes, rows)))]

    plots = [
        replace(result.plot(), title=f"at {subject.at(result.time)}") for result in section.results if result.groups
    ]
    caption = subject.captioned(f"Calibration {joined([plot.title for plot in plots])}{where}")
    note = "Points are groups of predicted risk, with 95% confidence intervals; the diagonal is ideal."
    references += map(subject.exhibits.add, in_panels(caption, plots, [note]))

    rows = list(_risks_by_site(subject, section))
    if rows:
        caption = subject.captioned("Observed and expected risk at each site")
        references.append(
            subject.exhibits.supplement(Table(caption, ["Site", *header], rows, _with_dash_note(notes, rows)))
        )
    clauses = [
        f"{numbers.in_sentence(figure_of(_RATIO, result.overall.ratio))} at {subject.at(result.time)}"
        for result in section.results
        if result.overall.ratio.value is not None
    ]
    if not clauses:
        return [f"The calibration{where} is in {joined(references)}."]
    return [f"The ratio of observed to expected risk{where} was {joined(clauses)} ({'; '.join(references)})."]


def _with_dash_note(notes: Sequence[Note], rows: Sequence[Row]) -> list[Note]:
    return [*notes, _DASH_NOTE] if any(DASH in row.cells for row in rows) else list(notes)


def _risks_by_site(subject: Subject, section: CalibrationAtTimes) -> Iterator[Row]:
    for result in section.results:
        if len(result.sites) < 2:
            continue
        yield Row([f"At {subject.at(result.time)}"], is_bold=True)
        for entry in result.sites:
            yield Row([subject.names.site(entry.site), *_risk_cells(entry.risk)], is_indented=True)
        if result.two_stage is not None and result.two_stage.pooled is not None:
            for name, cell in zip((MEAN, NEW_SITE, "I²"), _summary_cells(_RATIO, result.two_stage), strict=True):
                yield Row([name, "", "", cell], is_indented=True)


def _risk_cells(risk: RiskAtTime) -> list[str]:
    value, low, high = risk.observed
    observed = DASH if value is None else numbers.risk(value, low, high)
    return [observed, DASH if risk.expected is None else numbers.risk(risk.expected), figure_of(_RATIO, risk.ratio)]
