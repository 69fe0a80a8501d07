"""The charts of how well a model, or each method of a comparison, predicts."""

import math
from collections.abc import Iterator
from typing import Any

from dsml_flower.report import comparison_words, formats, prediction_words
from dsml_flower.report.charts import COLOURS, DASHES, INK, PALE, Axis, Plot, Series, axis, square, styled
from dsml_flower.report.contents import Compared, Comparison, Estimate, Report, Scores, Validation
from dsml_flower.support.text import quoted

_MOST_NAMED_CURVES = 8
_CURVES = {
    "roc": ("ROC curves", "false positive rate", "true positive rate"),
    "precision_recall": ("Precision and recall", "recall (sensitivity)", "precision (positive predictive value)"),
}
_IDEALS = {"observed_over_expected": 1.0, "calibration_slope": 1.0, "mean_error": 0.0}
_NOT_IN_FORESTS = ("accuracy", "balanced_accuracy", "log_loss")


def plots(report: Report) -> list[Plot]:
    drawn = [*(_curves(report, kind) for kind in _CURVES), _calibration(report), _decision_curve(report)]
    return [plot for plot in drawn if plot]


def _curves(report: Report, kind: str) -> Plot | None:
    scored = report.validation.sites if report.validation else ()
    sites = [(one.name, curve) for one in scored if (curve := getattr(one.scores, kind, None))]
    if len(sites) > _MOST_NAMED_CURVES:
        series = [Series("" if at else "each site", curve, PALE) for at, (_, curve) in enumerate(sites)]
    else:
        series = [Series(name, curve, *styled(at)) for at, (name, curve) in enumerate(sites)]
    overall = [(name, getattr(one, kind)) for name, one in report.classified.items()]
    series += [Series(name, curve, INK, DASHES[at]) for at, (name, curve) in enumerate(overall) if curve]
    return _square(kind, len(report.classes), series)


def _square(kind: str, classes: int, series: list[Series]) -> Plot | None:
    title, across, up = _CURVES[kind]
    return square(title + ", each class against the rest, averaged" * (classes > 2), across, up, series, kind == "roc")


def _calibration(report: Report) -> Plot | None:
    """Of two classes, tenths of the rows by their risk, on axes that end where the risks do."""
    title, across, up = "Calibration", "predicted probability", "observed share"
    curves, bins = [], []
    for at, (name, one) in enumerate(report.classified.items()):
        groups, style = one.calibration_curve or [], (COLOURS[at], DASHES[at], True)
        curves += [Series(name, [group[:2] for group in groups], *style)] * bool(groups)
        curves += [Series("", [(risk, low), (risk, high)], style[0]) for risk, _, low, high, _ in groups]
        bins += [Series(name, [place[:2] for place in one.calibration], *style)] if one.calibration else []
    if not curves:
        return square(title, across, up, bins)
    reach = (0, max(value for one in curves for point in one.points for value in point))
    title += f" of {quoted(report.event or '')}, with 95% intervals"
    return Plot(title, axis(across, reach), axis(up, reach), curves, True)


def _decision_curve(report: Report) -> Plot | None:
    """It ends where no model is of use any more, and a line leaves it at the bottom."""
    curves = [(name, one.decision_curve) for name, one in report.classified.items() if one.decision_curve]
    top = max((max(point[1:]) for _, curve in curves for point in curve), default=0)
    if top <= 0:
        return None
    useful = max(point.threshold for _, curve in curves for point in curve if max(point[1:]) > top / 50)
    x, y = axis("threshold probability", (0, min(useful + 0.05, 1))), axis("net benefit", (-top / 8, top))

    def inside(points: Any) -> list[tuple[float, float]]:
        return [(at, max(value, y.low)) for at, value in points if at <= x.high]

    series = [
        Series("treat nobody", [(0, 0), (x.high, 0)], PALE),
        Series("treat all", inside((one[0], one[2]) for one in curves[0][1] if one[2] >= y.low), INK, DASHES[2]),
        *(
            Series(name, inside(one[:2] for one in own), COLOURS[at], DASHES[at])
            for at, (name, own) in enumerate(curves)
        ),
    ]
    return Plot("Decision curve", x, y, series)


def forests(report: Report) -> Iterator[dict[str, Any]]:
    """For each measure, every site's interval in percent of the width. The line marks the ideal, or all sites'."""
    scored = prediction_words.by_site(report)
    if len(scored) <= len(report.scored) + 1 or not (
        report.event or prediction_words.scores_whole_sites(report) or not report.classified
    ):
        return
    for name in (one for one in prediction_words.known_measures(report) if one not in _NOT_IN_FORESTS):
        estimates = [one.figures.get(name, Estimate()) for _, one in scored]
        if sum(one.value is not None for one in estimates) <= len(report.scored):
            continue
        mark = _IDEALS.get(name, scored[-len(report.scored)][1].of(name))
        scale = _forest_axis(estimates, mark, name)

        def place(value: float | None, scale: Axis = scale) -> float | None:
            return None if value is None else round(4 + 92 * min(max(scale.share(value), 0), 1), 1)

        rows = []
        for (site, _), one in zip(scored, estimates, strict=True):
            ends = (one.value, one.value) if one.low is None else (one.low, one.high)
            bar = None if one.value is None else [place(ends[0]), place(one.value), place(ends[1])]
            rows.append((site, bar, prediction_words.with_interval(name, one)))
        ticks = [scale.ticks[0][1], scale.ticks[-1][1]]
        yield {"title": formats.measure_name(name), "ticks": ticks, "mark": place(mark) or 0, "rows": rows}


def _forest_axis(estimates: list[Estimate], mark: float | None, name: str) -> Axis:
    """One small site's huge interval is cut, so that it does not squeeze the others'."""
    values = [one for one in (mark, *(estimate.value for estimate in estimates)) if one is not None]
    widths = sorted(one.high - one.low for one in estimates if one.low is not None and one.high is not None)
    spare = 2 * widths[len(widths) // 2] if widths else 0
    ends = [
        min(max(end, min(values) - spare), max(values) + spare) for one in estimates for end in one if end is not None
    ]
    return axis("", [*values, *ends], "{:.0%}".format if name in formats.SHARES else "{:,.6g}".format)


def gain_bars(validation: Validation) -> list[list[float]]:
    """Each site's gain and its interval, in percent of the width."""
    gains = [((site.verdict and site.verdict.gain) or ())[1:] for site in validation.sites]
    reach = max((abs(value) for gain in gains for value in gain), default=0) or 1
    if validation.verdict and validation.verdict.measure == "brier":
        reach = -reach  # better is to the right
    return [[round(50 + 46 * value / reach, 1) for value in gain] for gain in gains]


def compared_curves(report: Comparison, split: Compared) -> list[Plot]:
    scored: list[tuple[str, Scores]] = [
        (one.name, one.scores) for one in split.done if one.kind in ("strategy", "baseline")
    ]
    drawn = []
    for kind in _CURVES:
        curves = [(name, curve) for name, scores in scored if (curve := getattr(scores, kind))]
        drawn.append(_square(kind, len(report.classes), [Series(*one, *styled(at)) for at, one in enumerate(curves)]))
    return [plot for plot in drawn if plot]


def against_skew(report: Comparison) -> list[Plot]:
    """One chart for the kernel methods and one for the linear, from even mixing to the strongest skew."""
    splits = sorted(report.splits, key=lambda split: -(split.skew or math.inf))
    lines: dict[bool, dict[str, list[tuple[float, float]]]] = {True: {}, False: {}}
    share = report.metric in formats.SHARES
    for at, split in enumerate(splits):
        for one in split.done:
            if one.kind in ("strategy", "baseline") and (value := one.mean(report.metric)) is not None:
                lines["gamma" in one.settings].setdefault(one.name, []).append((at, value * (100 if share else 1)))
    ticks = [(float(at), comparison_words.skew_name(split.skew)) for at, split in enumerate(splits)]
    x = Axis(f"Dirichlet skew by {report.skew_by} (smaller is stronger)", -0.2, len(splits) - 0.8, ticks)
    return [
        Plot(
            "SVMs" if kernel else "Logistic regression",
            x,
            axis(
                formats.measure_name(report.metric) + ", %" * share,
                [value for own in named.values() for _, value in own],
            ),
            [
                Series(name, points, *((INK, "2 3") if name.startswith("pooled") else styled(at)), marks=True)
                for at, (name, points) in enumerate(named.items())
            ],
        )
        for kernel, named in lines.items()
        if named and len(splits) > 1
    ]
