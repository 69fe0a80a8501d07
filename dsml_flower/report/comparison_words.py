"""The tables and sentences of a comparison.

A *split* is the results at one *skew*, which is how unevenly the rows were dealt among the sites. A method's kind is a
federated *strategy*, a *baseline* on all rows, one site's model *alone*, or the *guess* of the commonest class.
"""

from dsml_flower.report.comparison import Compared, Comparison, Contender, Failed
from dsml_flower.report.formats import Grid, figure, measure_name, setting, size
from dsml_flower.report.scores import LOSSES
from dsml_flower.support.text import quoted

_HEADERS = {"balanced_accuracy": "balanced", "observed_over_expected": "obs/exp", "calibration_slope": "slope"}
_CALIBRATION = ("observed_over_expected", "calibration_slope")
_MAX_SITES_ALONE = 8  # lines of a summary


def skew_name(skew: float | None) -> str:
    return "even" if skew is None else f"{skew:g}"


def score(result: Contender, measure: str) -> str:
    """Return a measure's mean over the seeds, with their spread."""
    mean = result.mean(measure)
    spread = result.spread(measure)
    if mean is None:
        return "-"
    if spread is None or measure in _CALIBRATION:  # comparison.csv has their spreads; a screen has no room
        return figure(measure, mean)
    return f"{figure(measure, mean)} ± {figure(measure, spread).removesuffix('%')}"


def account(report: Comparison) -> list[str]:
    """Return the sentences on how the methods were compared."""
    lines = [f"Each method learnt {quoted(report.label)} from the same rows, and was scored by {report.method}."]
    if len(report.seeds) > 1:
        lines.append(f"Each figure is the mean over {len(report.seeds)} seeds ± their standard deviation.")
    if report.searched:
        lines.append(
            f"{' and '.join(report.searched).replace('_', '-')}: chosen by {measure_name(report.metric)} in folds "
            "of the training rows. Costs omit that search."
        )
    return lines


def results(report: Comparison) -> list[str]:
    """Return the headlines: a line for each sentence or, with several skews, a line for each skew."""
    if len(report.splits) == 1:
        return _best_of_each_kind(report.splits[0], report.metric)
    return [
        " ".join([f"Skew {skew_name(split.skew)}:", *_best_of_each_kind(split, report.metric)])
        for split in report.splits
    ]


def _best_of_each_kind(split: Compared, metric: str) -> list[str]:
    """Return a sentence each on the best strategy, pooled baseline, site alone and guess."""
    scored = [result for result in split.done if result.mean(metric) is not None]
    sentences = []

    def name_the_best(sentence: str, contenders: list[Contender]) -> None:
        if contenders:
            best = _best(contenders, metric)
            sentences.append(sentence.format(name=best.name, measure=measure_name(metric), score=score(best, metric)))

    strategies = [result for result in scored if result.kind == "strategy"]
    name_the_best("By {measure}, the best strategy is {name} ({score}).", strategies)
    if strategies and _best(strategies, metric).costs.rows_disclosed:
        row_free = [result for result in strategies if not result.costs.rows_disclosed]
        name_the_best("The best that sends no row is {name} ({score}).", row_free)
    pooled = [result for result in scored if result.costs.trips is None]  # Only pooled training has no trips.
    name_the_best("Pooling the rows gives {score}.", pooled)
    name_the_best("The best site alone gets {score}.", [result for result in scored if result.kind == "alone"])
    guesses = [result for result in scored if result.kind == "guess"]
    name_the_best("Always guessing the commonest class gets {score}.", guesses)
    return sentences


def with_best_sites(report: Comparison, split: Compared) -> Compared:
    """Return the results with only the two best of the sites' own models, if those are many."""
    alone = [result for result in split.done if result.kind == "alone" and result.mean(report.metric) is not None]
    if sum(result.kind == "alone" for result in split.results) <= _MAX_SITES_ALONE:
        return split
    alone.sort(key=lambda result: result.mean(report.metric) or 0, reverse=report.metric not in LOSSES)
    best = [result.name for result in alone[:2]]
    return split._replace(results=[result for result in split.results if result.kind != "alone" or result.name in best])


def least_needed(report: Comparison) -> list[str]:
    """Return the table's columns, in the order in which a narrow screen does without them."""
    if report.metric in ("accuracy", "balanced_accuracy"):
        measures = ["average_precision", *_CALIBRATION[::-1], "accuracy", "auc"]
    else:
        measures = ["average_precision", "balanced_accuracy", "accuracy", *_CALIBRATION[::-1]]
    spare = [_HEADERS.get(name, measure_name(name)) for name in measures if name != report.metric]
    # The costs and the measures are given up in turn. The metric itself always stays.
    return ["bytes", spare[0], "time", spare[1], "trips", *spare[2:]]


def _best(results: list[Contender], metric: str) -> Contender:
    """Return the best by the metric. A tie goes to the one that discloses fewer rows."""
    sign = -1 if metric in LOSSES else 1
    return max(results, key=lambda result: (sign * (result.mean(metric) or 0), -result.costs.rows_disclosed))


def bar(result: Contender, metric: str) -> float:
    """Return the length of a method's bar, in percent. A loss has no top, so its bar is the accuracy's."""
    return round(100 * (result.mean("accuracy" if metric in LOSSES else metric) or 0), 1)


def table(report: Comparison, split: Compared) -> Grid:
    """Return each method's scores, costs and chosen settings."""
    has_a_rare_class = any(result.scores.measure == "balanced_accuracy" for result in split.done)
    shown = [report.metric, "auc"]
    shown += [name for name in _CALIBRATION if any(result.mean(name) is not None for result in split.done)]
    shown += ["accuracy", "balanced_accuracy", "average_precision"] if has_a_rare_class else ["accuracy"]
    measures = list(dict.fromkeys(shown))
    header = ["method", *(_HEADERS.get(name, measure_name(name)) for name in measures)]
    header += ["trips", "bytes", "rows disclosed", "time", *(name.replace("_", "-") for name in report.searched)]
    rows = []
    for result in split.results:
        if isinstance(result, Failed):
            rows.append([result.name, "failed", *[""] * (len(header) - 2)])
            continue
        trips, sent, disclosed, seconds = result.costs
        travel = ["", ""] if trips is None or sent is None else [f"{trips:.0f}", size(sent)]
        chosen = [setting(result.settings.get(name, "")) for name in report.searched]
        figures = [score(result, name) for name in measures]
        rows.append([result.name, *figures, *travel, f"{disclosed:,.0f}", f"{seconds:.2f} s", *chosen])
    return Grid(header, rows)


def by_skew(report: Comparison) -> Grid:
    """Return a table of the metric, with a row for each method and a column for each skew."""
    rows: dict[str, list[str]] = {}
    for split in report.splits:
        for result in split.results:
            cell = "failed" if isinstance(result, Failed) else score(result, report.metric)
            rows.setdefault(result.name, []).append(cell)
    header = [f"{measure_name(report.metric)} at skew", *(skew_name(split.skew) for split in report.splits)]
    return Grid(header, [[name, *cells] for name, cells in rows.items()])
