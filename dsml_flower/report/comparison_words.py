"""The tables and sentences of a comparison.

A *split* is the results at one *skew*, which is how unevenly the rows were dealt among the sites. A method's kind is a
federated *strategy*, a *baseline* on all rows, one site's model *alone*, or the *guess*, which uses no predictor.
"""

from dsml_flower.families import family_named
from dsml_flower.report.comparison import Compared, Comparison, Contender, Failed
from dsml_flower.report.formats import SHARES, Grid, figure, measure_name, setting, size
from dsml_flower.report.scores import LOSSES, Scores
from dsml_flower.support.text import quoted

_HEADERS = {"balanced_accuracy": "balanced", "observed_over_expected": "obs/exp", "calibration_slope": "slope"}
_OF_EQUAL_RISKS = "Giving everyone the same risk gets {score}."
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
    shown = figure(measure, mean)
    if measure in SHARES or "e" in shown:
        return f"{shown} ± {figure(measure, spread).removesuffix('%')}"
    n_decimals = len(shown.partition(".")[2])
    return f"{shown} ± {spread:.{n_decimals}f}"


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
        return _best_of_each_kind(report, report.splits[0])
    return [" ".join([f"Skew {skew_name(split.skew)}:", *_best_of_each_kind(report, split)]) for split in report.splits]


def _best_of_each_kind(report: Comparison, split: Compared) -> list[str]:
    """Return a sentence each on the best strategy, pooled baseline, site alone and guess."""
    metric = report.metric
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
    name_the_best("Pooling the rows gives {score} ({name}).", pooled)
    name_the_best("The best site alone gets {score}.", [result for result in scored if result.kind == "alone"])
    guesses = [result for result in scored if result.kind == "guess"]
    has_times = family_named(report.family).needs_time
    name_the_best(_OF_EQUAL_RISKS if has_times else "Always guessing the {name} gets {score}.", guesses)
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
    if not report.classes:
        measures = list(reversed(family_named(report.family).measures))
    elif report.metric in ("accuracy", "balanced_accuracy"):
        measures = ["average_precision", *_CALIBRATION[::-1], "accuracy", "auc"]
    else:
        measures = ["average_precision", "balanced_accuracy", "accuracy", *_CALIBRATION[::-1]]
    spare = [_HEADERS.get(name, measure_name(name)) for name in measures if name != report.metric]
    # The costs and the measures are given up in turn. The metric itself always stays.
    return ["bytes", *spare[:1], "time", *spare[1:2], "trips", *spare[2:]]


def _best(results: list[Contender], metric: str) -> Contender:
    """Return the best by the metric. A tie goes to the one that discloses fewer rows."""
    sign = -1 if metric in LOSSES else 1
    return max(results, key=lambda result: (sign * (result.mean(metric) or 0), -result.costs.rows_disclosed))


def bar(report: Comparison, split: Compared, result: Contender) -> float:
    """Return the length of a method's bar, in percent.

    A loss has no top. So its bar is the accuracy's or, without classes, the share of the guess's loss that is spared.
    """
    if report.metric not in LOSSES or report.classes:
        return round(100 * (result.mean("accuracy" if report.metric in LOSSES else report.metric) or 0), 1)
    loss = result.mean(report.metric)
    of_the_guess = next((other.mean(report.metric) for other in split.done if other.kind == "guess"), None)
    if loss is None or not of_the_guess:
        return 0.0
    return round(100 * max(1 - loss / of_the_guess, 0), 1)


def meaning_of_bars(report: Comparison) -> str:
    if report.metric not in LOSSES:
        return f"The bars show the {measure_name(report.metric)}."
    if report.classes:
        return "The bars show the accuracy."
    return f"The bars show how much less the {measure_name(report.metric)} is than that of a guess without predictors."


def _measures_shown(report: Comparison, split: Compared) -> list[str]:
    """Return the measures that have a column, with the metric first."""
    if not report.classes:
        return list(dict.fromkeys([report.metric, *family_named(report.family).measures]))
    scores = [result.scores for result in split.done if isinstance(result.scores, Scores)]
    has_a_rare_class = any(of_a_method.measure == "balanced_accuracy" for of_a_method in scores)
    shown = [report.metric, "auc"]
    shown += [name for name in _CALIBRATION if any(result.mean(name) is not None for result in split.done)]
    shown += ["accuracy", "balanced_accuracy", "average_precision"] if has_a_rare_class else ["accuracy"]
    return list(dict.fromkeys(shown))


def table(report: Comparison, split: Compared) -> Grid:
    """Return each method's scores, costs and chosen settings."""
    measures = _measures_shown(report, split)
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
