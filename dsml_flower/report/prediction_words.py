"""How well a model predicts, and how its settings were chosen, for the terminal and the page."""

from collections.abc import Callable, Iterable

from dsml_flower.report.contents import Estimate, Measured, Report, Scores, Tuning, Validation
from dsml_flower.report.formats import Grid, capitalised, figure, fixed, measure_name, percent, setting
from dsml_flower.report.framing import is_evaluation
from dsml_flower.support.text import quoted

TUNING_FOOTNOTE = "These scores chose the settings, so they flatter the best. The other scores chose nothing."
WITHHELD_FOOTNOTE = "* Without the classes of which a site held back too few rows for its policy."
MERGED_FOOTNOTE = (
    "The policy merged the scores, so a count may be off by a few patients, and one too small to show leaves a bound."
)
_IN_SCORES = ("balanced_accuracy", "log_loss")  # they have no interval, and the table of scores has them
_LEADING = ("auc", "concordance", "rmse", "mean_deviance", "observed_over_expected", "calibration_slope")
_SHORT = {"positive_predictive_value": "PPV", "negative_predictive_value": "NPV"}
_MOST_CONFUSED_CLASSES = 30


def scores_whole_sites(report: Report) -> bool:
    return is_evaluation(report) or report.settings.get("cv") == "sites"


def scale_of(report: Report) -> str:
    """Of the threshold."""
    fitted = report.settings.get("probability") or not ("kernel" in report.settings or is_evaluation(report))
    return "probability" if fitted or any(one.log_loss is not None for one in report.classified.values()) else "margin"


def with_interval(measure: str, estimate: Estimate, named: bool = False) -> str:
    value, low, high = (figure(measure, one) for one in estimate)
    if estimate.value is None:
        return "-"
    if estimate.bound:
        return f"{estimate.bound} {value}"
    if estimate.low is None:
        return value
    return f"{value} (95% CI {low} to {high})" if named else f"{value} ({low} to {high})"


def bound_of(scores: Measured, measure: str) -> str:
    """The word that goes before a figure which is only a bound."""
    bound = scores.figures.get(measure, Estimate()).bound
    return f"{bound} " if bound else ""


def by_site(report: Report) -> list[tuple[str, Measured]]:
    sites = report.validation.sites if report.validation else ()
    return [*((site.name, site.scores) for site in sites if site.scores), *report.scored.items()]


def leads_with_accuracy(report: Report) -> bool:
    return any(not one.leads_with_auc for one in report.classified.values())


def leading_scores(report: Report) -> Grid:
    """The headline's measures, at each site and overall."""
    if leads_with_accuracy(report):
        return scores(report)
    known = known_measures(report)
    names = [name for name in _LEADING if name in known]
    if len(report.classes) > 2:
        names += ["brier", "accuracy"]
    return _wide(by_site(report), names)


def scores(report: Report) -> Grid:
    if not report.classified:
        return _wide(by_site(report), known_measures(report))
    scored = [(name, one) for name, one in by_site(report) if isinstance(one, Scores)]
    columns: dict[str, Callable[[Scores], str]] = {
        "rows": lambda one: f"{one.rows:,}",
        "accuracy": lambda one: bound_of(one, "accuracy") + percent(one.accuracy),
        "baseline": lambda one: _or_withheld(one, one.baseline_accuracy, percent),
        "balanced": lambda one: bound_of(one, "balanced_accuracy") + _or_withheld(one, one.balanced_accuracy, percent),
        "AUC": lambda one: _or_withheld(one, one.auc, fixed),
    }
    if any(one.log_loss is not None for _, one in scored):
        columns["log loss"] = lambda one: bound_of(one, "log_loss") + fixed(one.log_loss)
    return Grid(["scored on", *columns], [[name, *(cell(one) for cell in columns.values())] for name, one in scored])


def _or_withheld(one: Scores, value: float | None, show: Callable[[float | None], str]) -> str:
    return show(value) if not one.partly_withheld else "withheld" if value is None else f"{show(value)}*"


def scores_footnote(report: Report) -> str:
    if not report.classified:
        within = " Concordance is over the pairs of rows at one site." * ("concordance" in known_measures(report))
        return f"In brackets are 95% intervals.{within}"
    held_back, test = report.classified.get("all sites"), report.test if isinstance(report.test, Scores) else None
    note = "The baseline is the accuracy of always guessing the commonest class."
    for scored, one in (("sites' rows" if is_evaluation(report) else "held-back rows", held_back), ("test file", test)):
        if one and len(report.sites) > 1 and one.auc_within_sites is not None:
            note += f" AUC within sites, on the {scored}: {fixed(one.auc_within_sites)}."
    if held_back and held_back.merged:
        note += f" {MERGED_FOOTNOTE}"
    partial = bool(held_back and held_back.partly_withheld)
    return f"{note}\n{WITHHELD_FOOTNOTE}" if partial else note


def known_measures(report: Report) -> list[str]:
    scored = [one for _, one in by_site(report)]
    names = dict.fromkeys(name for one in scored for name in one.figures)
    return [name for name in names if any(one.of(name) is not None for one in scored)]


def _partial(scores: Measured) -> bool:
    return isinstance(scores, Scores) and scores.partly_withheld


def _wide(scored: Iterable[tuple[str, Measured]], names: list[str]) -> Grid:
    rows = [
        [
            site + "*" * _partial(one),
            f"{one.rows:,}",
            *(with_interval(name, one.figures.get(name, Estimate())) for name in names),
        ]
        for site, one in scored
    ]
    return Grid(["scored on", "rows", *(_SHORT.get(name, measure_name(name)) for name in names)], rows)


def clinical(report: Report) -> dict[str, Grid]:
    """By title: what a paper on a model of classes reports. Where whole sites were scored, each has its line."""
    names = [name for name in known_measures(report) if name not in _IN_SCORES] if report.classified else []
    if not leads_with_accuracy(report):
        names.sort(key=lambda name: (name not in _LEADING, name == "accuracy"))
    of = f" of {quoted(report.event)}" if report.event else ", each class against the rest, averaged"
    if not scores_whole_sites(report):
        scored = report.scored
        rows = [
            [measure_name(name), *(with_interval(name, one.figures[name]) for one in scored.values())] for name in names
        ]
        return (
            {
                f"Predictions{of} (95% CI)": Grid(
                    ["measure", *(name + "*" * _partial(one) for name, one in scored.items())], rows
                )
            }
            if rows and report.event
            else {}
        )
    groups = {
        f"Discrimination{of} (95% CI)": ("auc", "average_precision", "brier"),
        f"Calibration{of} (95% CI)": ("observed_over_expected", "calibration_slope"),
        "At the threshold (95% CI)": ("sensitivity", "specificity", "net_benefit"),
        "Predictive values (95% CI)": ("positive_predictive_value", "negative_predictive_value"),
    }
    grids = {title: [name for name in group if name in names] for title, group in groups.items()}
    return {title: _wide(by_site(report), own) for title, own in grids.items() if own}


def clinical_footnote(report: Report) -> str:
    told = []
    for name, one in report.classified.items():
        of = f" ({name})" * (len(report.classified) > 1)
        if one.threshold is not None:
            told.append(f"The threshold{of} is a {scale_of(report)} of {one.threshold:.4g}.")
        elif report.threshold is not None:
            told.append(f"Each fold found its own threshold{of}, without the rows that it was scored on.")
        if one.merged:
            told.append(MERGED_FOOTNOTE)
        if one.partly_withheld:
            told.append("* But for the accuracy and the Brier score, a site that withheld a class is left out.")
        if one.average_precision_bounds is None and one.of("average_precision") is not None:
            told.append(f"Sites merged their scores before masking them, so the average precision{of} is approximate.")
        low, high = one.average_precision_bounds or (0, 0)
        if high - low >= 0.0005:
            told.append(f"The scores came in bins, so the average precision{of} lies from {low:.3f} to {high:.3f}.")
    if any(one.of(name) is None for _, one in by_site(report) for name in known_measures(report)):
        told.append("A dash is undefined there, or withheld.")
    return " ".join(dict.fromkeys(told))


def confusions(report: Report) -> dict[str, Grid]:
    return {
        f"Confusion matrix, {name}": Grid(
            ["observed \\ predicted", *report.classes],
            [
                [label, *("?" if count is None else f"{count:,}" for count in row)]
                for label, row in zip(report.classes, one.confusion, strict=True)
            ],
        )
        for name, one in report.classified.items()
        if len(report.classes) <= _MOST_CONFUSED_CLASSES
    }


def tuning(found: Tuning) -> Grid:
    rows = [
        [
            *map(setting, settings.values()),
            "failed" if score is None else f"{bound or ''} {figure(found.metric, score)}".lstrip(),
            *[str(found.by_fold.count(settings) or "")] * bool(found.by_fold),
            "chosen" * (settings == found.chosen),
        ]
        for settings, score, bound in found.candidates
    ]
    names = [name.replace("_", "-") for name in found.chosen]
    return Grid([*names, measure_name(found.metric), *["folds that chose it"] * bool(found.by_fold), ""], rows)


def verdicts_title(validation: Validation) -> str:
    assert validation.verdict is not None
    lower = ", where lower is better" if validation.verdict.measure == "brier" else ""
    return f"{capitalised(measure_name(validation.verdict.measure))} on each site's held-back rows{lower}"


def verdicts(validation: Validation) -> Grid:
    assert validation.verdict is not None
    measure, rows = validation.verdict.measure, []
    for name, _, verdict in validation.sites:
        assert verdict is not None
        figures = ["-"] * 3
        if gain := verdict.gain:
            if measure == "brier":
                change = "{:+.4f} ({:+.4f} to {:+.4f})".format(*gain[1:])
            else:
                change = "{:+.1f} ({:+.1f} to {:+.1f})".format(*(100 * value for value in gain[1:]))
            figures = [figure(measure, gain.own), figure(measure, gain.own + gain.difference), change]
        rows.append([name, *figures, verdict.words])
    change = "change (95% CI)" if measure == "brier" else "points gained (95% CI)"
    return Grid(["site", "own", "shared", change, "shared model is"], rows)
