"""The charts of how well a model, or each method of a comparison, predicts."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from dsml_flower.report import comparison_words, formats, prediction_words, two_stage_words
from dsml_flower.report.charts import (
    COLOURS,
    DASHES,
    INK,
    PALE,
    Axis,
    Plot,
    Series,
    around_the_middle,
    axis,
    square,
    styled,
)
from dsml_flower.report.comparison import Compared, Comparison, Contender
from dsml_flower.report.contents import Report
from dsml_flower.report.scores import Estimate, RiskGroup, Validation
from dsml_flower.report.two_stage import TwoStage
from dsml_flower.support.text import quoted

_MAX_NAMED_CURVES = 8
_CURVES = {  # the titles of the plot and of its axes, by the field of `Scores`
    "roc": ("ROC curves", "false positive rate", "true positive rate"),
    "precision_recall": ("Precision and recall", "recall (sensitivity)", "precision (positive predictive value)"),
}
# The value that a perfect model would have, for the measures that can err to either side.
_IDEALS = {"observed_over_expected": 1.0, "calibration_slope": 1.0, "calibration_intercept": 0.0, "mean_error": 0.0}
_NOT_IN_FORESTS = ("accuracy", "balanced_accuracy", "log_loss")
_USEFUL_SHARE = 1 / 50  # of the greatest net benefit
_THRESHOLD_MARGIN = 0.05  # A decision curve goes on so far beyond the last useful threshold.
_FOREST_MARGIN = 4  # percent of the width, on each side
_FOREST_WIDTH = 100 - 2 * _FOREST_MARGIN


class Forest(NamedTuple):
    """One measure at each site. Places are in percent of the width."""

    title: str
    ticks: list[str]
    mark: float  # the place of the ideal value, or else of that over all sites
    rows: list[tuple[str, list[float] | None, str]]  # a name, the places of its interval and value, and those as text
    n_sites: int  # The rows after theirs are of all sites.


def plots(report: Report) -> list[Plot]:
    """Return those of the ROC, precision-recall, calibration and decision curves that the scores allow."""
    drawn = [*(_curves(report, kind) for kind in _CURVES), _calibration(report), decision_curve(report)]
    return [plot for plot in drawn if plot]


def _curves(report: Report, kind: str) -> Plot | None:
    """Return each site's curve of this kind, under those over all sites."""
    sites = report.validation.sites if report.validation else []
    by_site = {site.name: getattr(site.scores, kind) for site in sites if getattr(site.scores, kind, None)}
    series = []
    for index, (name, curve) in enumerate(by_site.items()):
        if len(by_site) <= _MAX_NAMED_CURVES:
            series.append(Series(name, curve, *styled(index)))
        else:
            series.append(Series("each site" if index == 0 else "", curve, PALE))
    for index, (name, scores) in enumerate(report.classified.items()):
        if getattr(scores, kind):
            series.append(Series(name, getattr(scores, kind), INK, DASHES[index]))
    return _square(kind, len(report.classes), series)


def _square(kind: str, n_classes: int, series: list[Series]) -> Plot | None:
    """Return the plot of one kind of `_CURVES`, or None if it has no line."""
    title, x_title, y_title = _CURVES[kind]
    if n_classes > 2:
        title += ", each class against the rest, averaged"
    return square(title, x_title, y_title, series, diagonal=kind == "roc")


def _calibration(report: Report) -> Plot | None:
    """Return the calibration plot. With two classes it shows tenths of the rows, and ends where the risks do."""
    x_title = "predicted probability"
    y_title = "observed share"
    curves = {name: scores.calibration_curve for name, scores in report.classified.items() if scores.calibration_curve}
    if curves:
        title = f"Calibration of {quoted(report.event or '')}, with 95% intervals"
        return calibration_plot(title, x_title, y_title, curves)
    of_bins = []
    for index, (name, scores) in enumerate(report.classified.items()):
        if scores.calibration:
            points = [(cell.predicted, cell.observed) for cell in scores.calibration]
            of_bins.append(Series(name, points, COLOURS[index], DASHES[index], marks=True))
    return square("Calibration", x_title, y_title, of_bins)


def calibration_plot(title: str, x_title: str, y_title: str, curves: Mapping[str, list[RiskGroup]]) -> Plot:
    """Return the plot of each named curve's observed against its predicted risks. It ends where they do."""
    series = []
    for index, (name, groups) in enumerate(curves.items()):
        colour = COLOURS[index]
        points = [(group.predicted, group.observed) for group in groups]
        series.append(Series(name, points, colour, DASHES[index], marks=True))
        for group in groups:  # Each interval is a vertical line without a name.
            series.append(Series("", [(group.predicted, group.low), (group.predicted, group.high)], colour))
    reach = (0, max(max(point) for line in series for point in line.points))
    return Plot(title, axis(x_title, reach), axis(y_title, reach), series, diagonal=True)


def decision_curve(report: Report) -> Plot | None:
    """Return the net benefit by threshold, up to where no choice is of use. A line may leave it at the bottom."""
    curves = {name: scores.decision_curve for name, scores in report.classified.items() if scores.decision_curve}
    benefits = [(point.threshold, max(point.model, point.treat_all)) for curve in curves.values() for point in curve]
    top = max((benefit for _, benefit in benefits), default=0)
    if top <= 0:
        return None
    last_useful = max(threshold for threshold, benefit in benefits if benefit > top * _USEFUL_SHARE)
    x_axis = axis("threshold probability", (0, min(last_useful + _THRESHOLD_MARGIN, 1)))
    y_axis = axis("net benefit", (-top / 8, top))

    def inside(points: Iterable[tuple[float, float]]) -> list[tuple[float, float]]:
        return [(threshold, max(benefit, y_axis.low)) for threshold, benefit in points if threshold <= x_axis.high]

    first_curve = next(iter(curves.values()))
    treat_all = [(point.threshold, point.treat_all) for point in first_curve if point.treat_all >= y_axis.low]
    series = [
        Series("treat nobody", [(0, 0), (x_axis.high, 0)], PALE),
        Series("treat all", inside(treat_all), INK, DASHES[2]),
    ]
    for index, (name, curve) in enumerate(curves.items()):
        points = inside((point.threshold, point.model) for point in curve)
        series.append(Series(name, points, COLOURS[index], DASHES[index]))
    return Plot("Decision curve", x_axis, y_axis, series)


def forests(report: Report) -> Iterator[Forest]:
    """Yield a forest plot of each measure that is known at any site."""
    scored = prediction_words.by_site(report)
    n_overall = len(report.scored)  # These come after the sites.
    has_intervals = report.event or prediction_words.scores_whole_sites(report) or not report.classified
    if len(scored) - n_overall < 2 or not has_intervals:
        return
    _, overall = scored[-n_overall]
    summaries = report.validation.two_stage if report.validation else {}
    for measure in prediction_words.known_measures(report):
        estimates = [(name, scores.figures.get(measure, Estimate())) for name, scores in scored]
        n_known = sum(estimate.value is not None for _, estimate in estimates)
        if measure not in _NOT_IN_FORESTS and n_known > n_overall:
            mark = _IDEALS.get(measure, overall.of(measure))
            yield forest_of(measure, estimates, len(scored) - n_overall, mark, summaries.get(measure))


def forest_of(
    measure: str, estimates: list[tuple[str, Estimate]], n_sites: int, mark: float | None, summary: TwoStage | None
) -> Forest:
    """Return the forest plot of one measure, from its estimates with their names. The sites' come first."""
    labelled = [(name, estimate, prediction_words.with_interval(measure, estimate)) for name, estimate in estimates]
    if summary is not None:
        labelled += two_stage_words.forest_rows(measure, summary)
    scale = _forest_axis(measure, [estimate for _, estimate, _ in labelled], mark)

    def place(value: float) -> float:
        share = min(max(scale.share(value), 0), 1)
        return round(_FOREST_MARGIN + _FOREST_WIDTH * share, 1)

    rows = []
    for name, (value, low, high), text in labelled:
        if value is None:
            bar = None
        elif low is None or high is None:
            bar = [place(value)] * 3
        else:
            bar = [place(low), place(value), place(high)]
        rows.append((name, bar, text))
    end_labels = [label for _, label in (scale.ticks[0], scale.ticks[-1])]
    return Forest(formats.measure_name(measure), end_labels, 0 if mark is None else place(mark), rows, n_sites)


def _forest_axis(measure: str, estimates: list[Estimate], mark: float | None) -> Axis:
    """Return an axis that cuts a small site's huge interval, so that it does not squeeze the others."""
    values = [value for value in (mark, *(estimate.value for estimate in estimates)) if value is not None]
    widths = sorted(high - low for _, low, high in estimates if low is not None and high is not None)
    margin = 2 * widths[len(widths) // 2] if widths else 0  # twice the median interval
    lowest = min(values) - margin
    highest = max(values) + margin
    ends = [min(max(end, lowest), highest) for estimate in estimates for end in estimate if end is not None]
    return axis("", [*values, *ends], "{:.0%}".format if measure in formats.SHARES else "{:,.6g}".format)


def gain_bars(validation: Validation) -> list[list[float]]:
    """Return the places of each site's gain and of its interval's ends, in percent of the width."""
    intervals = []
    for site in validation.sites:
        gain = site.verdict.gain if site.verdict else None
        intervals.append([] if gain is None else [gain.difference, gain.low, gain.high])
    reach = max((abs(value) for interval in intervals for value in interval), default=0) or 1
    if validation.verdict and validation.verdict.measure == "brier":
        reach = -reach  # Better is always to the right.
    return [[around_the_middle(value / reach) for value in interval] for interval in intervals]


def _of_all_rows(split: Compared) -> list[Contender]:
    """Return the methods that learnt from every site's rows."""
    return [contender for contender in split.done if contender.kind in ("strategy", "baseline")]


def compared_curves(report: Comparison, split: Compared) -> list[Plot]:
    """Return the ROC and the precision-recall plot, with a line for each method that learnt from all rows."""
    drawn = []
    for kind in _CURVES:
        series: list[Series] = []
        for contender in _of_all_rows(split):
            curve = getattr(contender.scores, kind)
            if curve:
                series.append(Series(contender.name, curve, *styled(len(series))))
        drawn.append(_square(kind, len(report.classes), series))
    return [plot for plot in drawn if plot]


def against_skew(report: Comparison) -> list[Plot]:
    """Return one chart for the kernel methods and one for the others, from even mixing to the strongest skew."""
    if len(report.splits) < 2:
        return []
    splits = sorted(report.splits, key=lambda split: -(split.skew or math.inf))
    is_share = report.metric in formats.SHARES
    others = "Other methods" if report.classes else "All methods"
    points_by_chart: dict[str, dict[str, list[tuple[float, float]]]] = {"SVMs": {}, others: {}}
    for position, split in enumerate(splits):
        for contender in _of_all_rows(split):
            value = contender.mean(report.metric)
            if value is not None:
                has_a_kernel = "gamma" in contender.settings
                chart = points_by_chart["SVMs" if has_a_kernel else others]
                chart.setdefault(contender.name, []).append((position, 100 * value if is_share else value))

    ticks = [(float(position), comparison_words.skew_name(split.skew)) for position, split in enumerate(splits)]
    x_axis = Axis(f"Dirichlet skew by {report.skew_by} (smaller is stronger)", -0.2, len(splits) - 0.8, ticks)
    y_title = formats.measure_name(report.metric) + (", %" if is_share else "")
    return [_skew_plot(title, x_axis, y_title, chart) for title, chart in points_by_chart.items() if chart]


def _skew_plot(title: str, x_axis: Axis, y_title: str, by_method: dict[str, list[tuple[float, float]]]) -> Plot:
    """Return one chart of the metric against the skew, in which the pooled baselines are dotted."""
    series = []
    for index, (name, points) in enumerate(by_method.items()):
        colour, dash = (INK, DASHES[2]) if name.startswith("pooled") else styled(index)
        series.append(Series(name, points, colour, dash, marks=True))
    values = [value for points in by_method.values() for _, value in points]
    return Plot(title, x_axis, axis(y_title, values), series)
