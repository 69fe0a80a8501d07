"""How well a model predicts, and how its settings were chosen, for the terminal and the page.

A policy may *merge* scores, so that no bin shows a few patients. A figure is then approximate, or only a *bound* such
as "over 0.95". Scores are *partly withheld* if a site kept back a class of which it had too few.
"""

from collections.abc import Callable, Iterable

from dsml_flower.report.contents import Report
from dsml_flower.report.formats import Grid, capitalised, figure, fixed, measure_name, percent, setting
from dsml_flower.report.scores import Estimate, Gain, Measured, Scores, Tuning, Validation
from dsml_flower.support.text import quoted

TUNING_FOOTNOTE = "These scores chose the settings, so they flatter the best. The other scores chose nothing."
WITHHELD_FOOTNOTE = "* Without the classes of which a site held back too few rows for its policy."
MERGED_FOOTNOTE = (
    "The policy merged the scores, so a count may be off by a few patients, and one too small to show leaves a bound."
)
_IN_SCORES = ("balanced_accuracy", "log_loss")  # they have no interval, and the table of scores has them
# The measures of the summary's table, in their order.
_CALIBRATION = ("observed_over_expected", "calibration_slope", "calibration_intercept")
_LEADING = ("auc", "concordance", "rmse", "mean_deviance", *_CALIBRATION)
_SHORT = {"positive_predictive_value": "PPV", "negative_predictive_value": "NPV"}
_MAX_CONFUSED_CLASSES = 30
_VISIBLE_GAP = 0.0005  # between two figures that are shown to three decimals


def scores_whole_sites(report: Report) -> bool:
    """Return whether each site's scores are of all its rows, by a model that was not trained there."""
    return report.is_evaluation or report.settings.get("cv") == "sites"


def scale_of(report: Report) -> str:
    """Return the scale that the model's threshold is on."""
    return "probability" if report.gives_probabilities else "margin"


def with_interval(measure: str, estimate: Estimate, named: bool = False) -> str:
    """Return a figure as in `0.750 (0.700 to 0.800)`. `named` says "95% CI" before the interval."""
    value, low, high = (figure(measure, number) for number in estimate)
    if estimate.value is None:
        return "-"
    if estimate.bound:
        return f"{estimate.bound} {value}"
    if estimate.low is None:
        return value
    return f"{value} (95% CI {low} to {high})" if named else f"{value} ({low} to {high})"


def bound_of(scores: Measured, measure: str) -> str:
    """Return the word that goes before a figure which is only a bound."""
    bound = scores.figures.get(measure, Estimate()).bound
    return f"{bound} " if bound else ""


def by_site(report: Report) -> list[tuple[str, Measured]]:
    """Return each site's scores with its name, and then those over all sites."""
    sites = report.validation.sites if report.validation else ()
    return [*((site.name, site.scores) for site in sites if site.scores), *report.scored.items()]


def leads_with_accuracy(report: Report) -> bool:
    """Return whether the headline is an accuracy, as it is for a classifier without probabilities."""
    return any(not scores.leads_with_auc for scores in report.classified.values())


def leading_scores(report: Report) -> Grid:
    """Return the headline's measures, at each site and overall."""
    if leads_with_accuracy(report):
        return scores(report)
    return _wide(by_site(report), _leading_measures(report))


def leading_footnotes(report: Report) -> list[str]:
    """Return the lines that explain any brackets and stars in the table of `leading_scores`."""
    results = [result for _, result in by_site(report)]
    partly_withheld = [result for result in results if isinstance(result, Scores) and result.partly_withheld]
    if leads_with_accuracy(report):  # It has no intervals, and its stars are on the figures.
        for result in partly_withheld:
            if any(value is not None for value in (result.baseline_accuracy, result.balanced_accuracy, result.auc)):
                return [WITHHELD_FOOTNOTE]
        return []
    footnotes = []
    measures = _leading_measures(report)
    if any(_shows_an_interval(result.figures.get(name, Estimate())) for result in results for name in measures):
        stacked = " Those of all sites hold for these sites alone." if scores_whole_sites(report) else ""
        footnotes.append(f"In brackets are 95% intervals.{stacked}")
    if partly_withheld:
        footnotes.append(WITHHELD_FOOTNOTE)
    return footnotes


def _leading_measures(report: Report) -> list[str]:
    """Return the known measures of the summary's table. More than two classes add the Brier score and the accuracy."""
    known = known_measures(report)
    names = [name for name in _LEADING if name in known]
    if len(report.classes) > 2:
        names += ["brier", "accuracy"]
    return names


def _shows_an_interval(estimate: Estimate) -> bool:
    return estimate.value is not None and not estimate.bound and estimate.low is not None


def scores(report: Report) -> Grid:
    """Return the table of scores, at each site and overall."""
    if not report.classified:
        return _wide(by_site(report), known_measures(report))
    scored = [(name, result) for name, result in by_site(report) if isinstance(result, Scores)]
    has_log_loss = any(result.log_loss is not None for _, result in scored)
    header = ["scored on", "rows", "accuracy", "baseline", "balanced", "AUC"]
    if has_log_loss:
        header.append("log loss")
    rows = []
    for name, result in scored:
        row = [
            name,
            f"{result.rows:,}",
            bound_of(result, "accuracy") + percent(result.accuracy),
            _or_withheld(result, result.baseline_accuracy, percent),
            bound_of(result, "balanced_accuracy") + _or_withheld(result, result.balanced_accuracy, percent),
            _or_withheld(result, result.auc, fixed),
        ]
        if has_log_loss:
            row.append(bound_of(result, "log_loss") + fixed(result.log_loss))
        rows.append(row)
    return Grid(header, rows)


def _or_withheld(result: Scores, value: float | None, show: Callable[[float | None], str]) -> str:
    """Return a figure that needs the counts of the classes, with a star if some of those were withheld."""
    if not result.partly_withheld:
        return show(value)
    return "withheld" if value is None else f"{show(value)}*"


def scores_footnote(report: Report) -> str:
    """Return the sentences under the table of scores."""
    if not report.classified:
        note = "In brackets are 95% intervals."
        if "concordance" in known_measures(report):
            note += " Concordance is over the pairs of rows at one site."
        return note
    held_back = report.classified.get("all sites")
    scored = {"sites' rows" if report.is_evaluation else "held-back rows": held_back, "test file": report.test}
    note = "The baseline is the accuracy of always guessing the commonest class."
    for name, result in scored.items():
        if isinstance(result, Scores) and len(report.sites) > 1 and result.auc_within_sites is not None:
            note += f" AUC within sites, on the {name}: {fixed(result.auc_within_sites)}."
    if held_back and held_back.merged:
        note += f" {MERGED_FOOTNOTE}"
    if held_back and held_back.partly_withheld:
        note += f"\n{WITHHELD_FOOTNOTE}"
    return note


def known_measures(report: Report) -> list[str]:
    """Return the measures that have a value at any site, or overall."""
    results = [result for _, result in by_site(report)]
    names = dict.fromkeys(name for result in results for name in result.figures)
    return [name for name in names if any(result.of(name) is not None for result in results)]


def _starred(name: str, result: Measured) -> str:
    """Return the name of what was scored, with a star if its scores are without some withheld classes."""
    return f"{name}*" if isinstance(result, Scores) and result.partly_withheld else name


def _wide(scored: Iterable[tuple[str, Measured]], measures: list[str]) -> Grid:
    """Return a table with a row for each thing that was scored, and a column for each measure."""
    rows = []
    for name, result in scored:
        cells = [with_interval(measure, result.figures.get(measure, Estimate())) for measure in measures]
        rows.append([_starred(name, result), f"{result.rows:,}", *cells])
    return Grid(["scored on", "rows", *(_SHORT.get(measure, measure_name(measure)) for measure in measures)], rows)


def _tall(scored: dict[str, Measured], measures: list[str]) -> Grid:
    """Return a table with a row for each measure, and a column for each thing that was scored."""
    rows = []
    for measure in measures:
        cells = [with_interval(measure, result.figures[measure]) for result in scored.values()]
        rows.append([measure_name(measure), *cells])
    return Grid(["measure", *(_starred(name, result) for name, result in scored.items())], rows)


def clinical(report: Report) -> dict[str, Grid]:
    """Return, by title, the tables that a paper on a model of classes reports."""
    if not report.classified:
        return {}
    measures = [name for name in known_measures(report) if name not in _IN_SCORES]
    if not leads_with_accuracy(report):
        # The leading measures come first, and the accuracy last.
        measures.sort(key=lambda name: (name not in _LEADING, name == "accuracy"))
    of_what = f" of {quoted(report.event)}" if report.event else ", each class against the rest, averaged"
    if not scores_whole_sites(report):
        if not measures or not report.event:
            return {}
        return {f"Predictions{of_what} (95% CI)": _tall(report.scored, measures)}

    groups = {
        f"Discrimination{of_what} (95% CI)": ("auc", "average_precision", "brier"),
        f"Calibration{of_what} (95% CI)": _CALIBRATION,
        "At the threshold (95% CI)": ("sensitivity", "specificity", "net_benefit"),
        "Predictive values (95% CI)": ("positive_predictive_value", "negative_predictive_value"),
    }
    grids = {}
    for title, group in groups.items():
        known = [name for name in group if name in measures]
        if known:
            grids[title] = _wide(by_site(report), known)
    return grids


def clinical_footnote(report: Report) -> str:
    """Return the sentences under the tables of `clinical`, each of them once."""
    sentences = []
    for name, result in report.classified.items():
        which = f" ({name})" if len(report.classified) > 1 else ""
        sentences += _cautions(report, result, which)
    if any(result.of(name) is None for _, result in by_site(report) for name in known_measures(report)):
        sentences.append("A dash is undefined there, or withheld.")
    return " ".join(dict.fromkeys(sentences))


def _cautions(report: Report, result: Scores, which: str) -> list[str]:
    """Return the sentences on how to read one set of scores. `which` names it, if there are several."""
    sentences = []
    if result.threshold is not None:
        sentences.append(f"The threshold{which} is a {scale_of(report)} of {result.threshold:.4g}.")
    elif report.threshold is not None:
        sentences.append(f"Each fold found its own threshold{which}, without the rows that it was scored on.")
    if result.merged:
        sentences.append(MERGED_FOOTNOTE)
    if result.partly_withheld:
        sentences.append("* But for the accuracy and the Brier score, a site that withheld a class is left out.")
    precision = f"the average precision{which}"
    if result.average_precision_bounds is None and result.of("average_precision") is not None:
        sentences.append(f"Sites merged their scores before masking them, so {precision} is approximate.")
    low, high = result.average_precision_bounds or (0, 0)
    if high - low >= _VISIBLE_GAP:
        sentences.append(f"The scores came in bins, so {precision} lies from {low:.3f} to {high:.3f}.")
    return sentences


def confusions(report: Report) -> dict[str, Grid]:
    """Return the confusion matrices by title, unless the classes are too many."""
    if len(report.classes) > _MAX_CONFUSED_CLASSES:
        return {}
    grids = {}
    for name, result in report.classified.items():
        rows = []
        for observed, counts in zip(report.classes, result.confusion, strict=True):
            rows.append([observed, *("?" if count is None else f"{count:,}" for count in counts)])
        grids[f"Confusion matrix, {name}"] = Grid(["observed \\ predicted", *report.classes], rows)
    return grids


def tuning(search: Tuning) -> Grid:
    """Return the table of the settings that were tried, with their scores."""
    header = [name.replace("_", "-") for name in search.chosen]
    header.append(measure_name(search.metric))
    if search.by_fold:
        header.append("folds that chose it")
    rows = []
    for settings, score, bound in search.candidates:
        row = [setting(value) for value in settings.values()]
        row.append("failed" if score is None else f"{bound or ''} {figure(search.metric, score)}".lstrip())
        if search.by_fold:
            row.append(str(search.by_fold.count(settings) or ""))
        row.append("chosen" if settings == search.chosen else "")
        rows.append(row)
    return Grid([*header, ""], rows)


def verdicts_title(validation: Validation) -> str:
    assert validation.verdict is not None
    lower = ", where lower is better" if validation.verdict.measure == "brier" else ""
    return f"{capitalised(measure_name(validation.verdict.measure))} on each site's held-back rows{lower}"


def verdicts(validation: Validation) -> Grid:
    """Return the table that sets the shared model against each site's own."""
    assert validation.verdict is not None
    measure = validation.verdict.measure
    rows = []
    for site in validation.sites:
        assert site.verdict is not None
        rows.append([site.name, *_gain_cells(measure, site.verdict.gain), site.verdict.words])
    change = "change (95% CI)" if measure == "brier" else "points gained (95% CI)"
    return Grid(["site", "own", "shared", change, "shared model is"], rows)


def _gain_cells(measure: str, gain: Gain | None) -> list[str]:
    """Return the site's own score, the shared model's, and their difference with its interval."""
    if gain is None:
        return ["-", "-", "-"]
    if measure == "brier":
        change = f"{gain.difference:+.4f} ({gain.low:+.4f} to {gain.high:+.4f})"
    else:
        change = f"{100 * gain.difference:+.1f} ({100 * gain.low:+.1f} to {100 * gain.high:+.1f})"
    return [figure(measure, gain.own), figure(measure, gain.own + gain.difference), change]
