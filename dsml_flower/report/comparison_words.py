"""The tables and sentences of a comparison."""

from dsml_flower.report.contents import LOSSES, Compared, Comparison, Contender, Failed
from dsml_flower.report.formats import Grid, figure, measure_name, setting, size
from dsml_flower.support.text import quoted

_HEADERS = {"balanced_accuracy": "balanced", "observed_over_expected": "obs/exp", "calibration_slope": "slope"}
_CALIBRATION = ("observed_over_expected", "calibration_slope")
_MOST_SITES_ALONE = 8  # lines of a summary


def skew_name(skew: float | None) -> str:
    return "even" if skew is None else f"{skew:g}"


def score(one: Contender, measure: str) -> str:
    mean, spread = one.mean(measure), one.spread(measure)
    if mean is None:
        return "-"
    if spread is None or measure in _CALIBRATION:  # comparison.csv has their spreads; a screen has no room
        return figure(measure, mean)
    return f"{figure(measure, mean)} ± {figure(measure, spread).removesuffix('%')}"


def account(report: Comparison) -> list[str]:
    lines = [f"Each method learnt {quoted(report.label)} from the same rows, and was scored by {report.method}."]
    if (count := len(report.seeds)) > 1:
        lines.append(f"Each figure is the mean over {count} seeds ± their standard deviation.")
    if report.searched:
        lines.append(
            f"{' and '.join(report.searched).replace('_', '-')}: chosen by {measure_name(report.metric)} on a quarter "
            "of the training rows. Costs omit that search."
        )
    return lines


def results(report: Comparison) -> list[str]:
    """A sentence a line or, with several skews, a line for each."""
    lines = []
    for split in report.splits:
        done = [one for one in split.done if one.mean(report.metric) is not None]
        strategies = [one for one in done if one.kind == "strategy"]
        discloses = bool(strategies and _best(strategies, report.metric).costs.rows_disclosed)
        ranked = {
            "By {measure}, the best strategy is {name} ({score}).": strategies,
            "The best that sends no row is {name} ({score}).": [
                one for one in strategies if discloses and not one.costs.rows_disclosed
            ],
            "Pooling the rows gives {score}.": [one for one in done if one.costs.trips is None],
            "The best site alone gets {score}.": [one for one in done if one.kind == "alone"],
            "Always guessing the commonest class gets {score}.": [one for one in done if one.kind == "guess"],
        }
        said = [f"Skew {skew_name(split.skew)}:"] * (len(report.splits) > 1)
        for sentence, results in ranked.items():
            if results:
                best = _best(results, report.metric)
                figures = {"measure": measure_name(report.metric), "score": score(best, report.metric)}
                said.append(sentence.format(name=best.name, **figures))
        lines += said if len(report.splits) == 1 else [" ".join(said)]
    return lines


def with_best_sites(report: Comparison, split: Compared) -> Compared:
    """Of many sites' own models, only the two best."""
    alone = [one for one in split.done if one.kind == "alone" and one.mean(report.metric) is not None]
    if sum(one.kind == "alone" for one in split.results) <= _MOST_SITES_ALONE:
        return split
    alone.sort(key=lambda one: one.mean(report.metric) or 0, reverse=report.metric not in LOSSES)
    best = [one.name for one in alone[:2]]
    return split._replace(results=[one for one in split.results if one.kind != "alone" or one.name in best])


def least_needed(report: Comparison) -> list[str]:
    """The table's columns, in the order in which a narrow screen does without them."""
    if report.metric in ("accuracy", "balanced_accuracy"):
        measures = ["average_precision", *_CALIBRATION[::-1], "accuracy", "auc"]
    else:
        measures = ["average_precision", "balanced_accuracy", "accuracy", *_CALIBRATION[::-1]]
    spare = [_HEADERS.get(name, measure_name(name)) for name in measures if name != report.metric]
    return ["bytes", spare[0], "time", spare[1], "trips", *spare[2:]]


def _best(results: list[Contender], metric: str) -> Contender:
    sign = -1 if metric in LOSSES else 1
    return max(results, key=lambda one: (sign * (one.mean(metric) or 0), -one.costs.rows_disclosed))


def bar(one: Contender, metric: str) -> float:
    """In percent of the width. A loss has no top, so its bar is the accuracy's."""
    return round(100 * (one.mean("accuracy" if metric in LOSSES else metric) or 0), 1)


def table(report: Comparison, split: Compared) -> Grid:
    rare = any(one.scores.measure != "accuracy" for one in split.done)
    shown = [report.metric, "auc"]
    shown += [name for name in _CALIBRATION if any(one.mean(name) is not None for one in split.done)]
    shown += ["accuracy", "balanced_accuracy", "average_precision"] if rare else ["accuracy"]
    measures, rows = list(dict.fromkeys(shown)), []
    header = ["method", *(_HEADERS.get(name, measure_name(name)) for name in measures)]
    header += ["trips", "bytes", "rows disclosed", "time", *(name.replace("_", "-") for name in report.searched)]
    for one in split.results:
        if isinstance(one, Failed):
            rows.append([one.name, "failed", *[""] * (len(header) - 2)])
            continue
        trips, sent, disclosed, seconds = one.costs
        travel = ["", ""] if trips is None or sent is None else [f"{trips:.0f}", size(sent)]
        chosen = [setting(one.settings.get(name, "")) for name in report.searched]
        figures = [score(one, name) for name in measures]
        rows.append([one.name, *figures, *travel, f"{disclosed:,.0f}", f"{seconds:.2f} s", *chosen])
    return Grid(header, rows)


def by_skew(report: Comparison) -> Grid:
    rows: dict[str, list[str]] = {}
    for one in (one for split in report.splits for one in split.results):
        rows.setdefault(one.name, []).append("failed" if isinstance(one, Failed) else score(one, report.metric))
    header = [f"{measure_name(report.metric)} at skew", *(skew_name(split.skew) for split in report.splits)]
    return Grid(header, [[name, *cells] for name, cells in rows.items()])
