"""Two-stage summaries in words and tables, for the terminal and the page."""

from collections.abc import Iterable, Iterator, Mapping

from dsml_flower.report.formats import Grid, figure, joined, measure_name
from dsml_flower.report.scores import Estimate, Validation
from dsml_flower.report.two_stage import MIN_OTHER_SITES, MIN_SITES, MIN_SITES_TO_PREDICT, TwoStage
from dsml_flower.support.text import counted

MEAN = "random effects"  # These two name the rows that follow the sites' in a table or a forest plot.
NEW_SITE = "a new site"
TITLE = "Two-stage summary of the sites' own figures"
METHOD = "a random-effects meta-analysis (REML, with Hartung and Knapp's interval)"
_LARGE_RATIO = 1000  # The interval of a ratio at two sites can end far beyond this.


def mean_of(summary: TwoStage) -> Estimate:
    """Return the mean over sites with its interval, in the figure's own terms."""
    if summary.pooled is None:
        return Estimate()
    return Estimate(*map(summary.unscaled, (summary.pooled.estimate, *summary.pooled.interval)))


def at_a_new_site(summary: TwoStage) -> Estimate:
    """Return the mean over sites with its prediction interval, if it has one."""
    if summary.pooled is None or summary.pooled.prediction_interval is None:
        return Estimate()
    return Estimate(*map(summary.unscaled, (summary.pooled.estimate, *summary.pooled.prediction_interval)))


def _span(measure: str, estimate: Estimate) -> str:
    if estimate.low is None or estimate.high is None:
        return "-"
    is_vast = measure == "observed_over_expected" and estimate.high > _LARGE_RATIO
    high = f"over {_LARGE_RATIO:,}" if is_vast else figure(measure, estimate.high)
    return f"{figure(measure, estimate.low)} to {high}"


def mean_in_words(measure: str, summary: TwoStage, named: bool = False) -> str:
    """Return the mean as in `0.750 (0.700 to 0.800)`. `named` says "95% CI" before the interval."""
    mean = mean_of(summary)
    if mean.value is None:
        return "-"
    name = "95% CI " if named else ""
    return f"{figure(measure, mean.value)} ({name}{_span(measure, mean)})"


def prediction_in_words(measure: str, summary: TwoStage) -> str:
    return _span(measure, at_a_new_site(summary))


def forest_rows(measure: str, summary: TwoStage) -> list[tuple[str, Estimate, str]]:
    """Return the rows that the summary adds to a forest plot, each as a name, what is drawn, and that as text."""
    rows = [
        (MEAN, mean_of(summary), mean_in_words(measure, summary)),
        (NEW_SITE, at_a_new_site(summary), prediction_in_words(measure, summary)),
    ]
    return [(name, estimate, text) for name, estimate, text in rows if estimate.value is not None]


def sites_in_words(summary: TwoStage) -> str:
    """Return what it rests on, as in `3 of 6 sites (2 withheld, 1 without an estimate)`."""
    if summary.sites == summary.all_sites:
        return counted(summary.sites, "site")
    counts = {"withheld": summary.withheld, "without an estimate": summary.without_estimate}
    lacking = ", ".join(f"{count} {why}" for why, count in counts.items() if count)
    return f"{summary.sites} of {summary.all_sites} sites ({lacking})"


def cautions(summaries: Mapping[str, TwoStage]) -> Iterator[str]:
    """Yield the sentences on what these summaries lack, and how they could mislead. Their keys name them."""

    def which(names: Iterable[str]) -> str:
        names = list(names)
        return "" if len(names) == len(summaries) else f" for {joined(names)}"

    too_few = [name for name, summary in summaries.items() if summary.sites < MIN_SITES]
    if too_few:
        yield f"Fewer than {MIN_SITES} sites gave a figure{which(too_few)}, which is too few to pool."
    kept_back = [name for name, summary in summaries.items() if summary.is_kept_back]
    if kept_back:
        yield (
            f"The coordinator alone has the random-effects mean{which(kept_back)}: with fewer than "
            f"{MIN_OTHER_SITES} other sites, their figures could be worked out from it."
        )
    pooled = {name: summary.pooled for name, summary in summaries.items() if summary.pooled}
    unpredicted = [name for name, result in pooled.items() if result.prediction_interval is None]
    if unpredicted:
        yield f"There is no prediction interval{which(unpredicted)}: that takes {MIN_SITES_TO_PREDICT} sites."
    narrow = [name for name, result in pooled.items() if result.is_too_narrow]
    if narrow:
        yield f"The intervals{which(narrow)} may be too narrow: the sites agree more closely than chance would have it."
    if any(summary.withheld and summary.pooled for summary in summaries.values()):
        yield "Sites with few patients or events are the ones withheld, so the mean may not hold for such sites."


def table(summaries: Mapping[str, TwoStage]) -> Grid:
    """Return a row for each measure's summary."""
    rows = []
    for measure, summary in summaries.items():
        pooled = summary.pooled
        spread = ["-", "-"] if pooled is None else [f"{pooled.i_squared:.0%}", f"{pooled.tau_squared:.3g}"]
        figures = [mean_in_words(measure, summary), prediction_in_words(measure, summary)]
        counts = [summary.sites, summary.withheld, summary.without_estimate]
        rows.append([measure_name(measure), *figures, *spread, *map(str, counts)])
    return Grid(["measure", "mean (95% CI)", f"at {NEW_SITE}", "I²", "τ²", "sites", "withheld", "no estimate"], rows)


def footnote(summaries: Mapping[str, TwoStage]) -> str:
    """Return the sentences under the `table`."""
    sentences = [
        f"The mean is from {METHOD}. At {NEW_SITE}, the true figure lies in the prediction interval 95 times in 100.",
        *(f"τ² is {scales}." for scales in _scales_in_words(summaries)),
        *cautions({measure_name(measure): summary for measure, summary in summaries.items()}),
        "Below, “all sites” stacks their rows, and its intervals hold for these sites alone.",
    ]
    return " ".join(sentences)


def _scales_in_words(summaries: Mapping[str, TwoStage]) -> list[str]:
    """Return a clause that names the measures which were transformed, or nothing if none was."""
    clauses = []
    for scale in ("logit", "log"):
        names = [measure_name(measure) for measure, summary in summaries.items() if summary.scale == scale]
        if names:
            clauses.append(f"on the {scale} scale for {joined(names)}")
    return [", and ".join(clauses)] if clauses else []


def methods_sentences(validation: Validation) -> list[str]:
    """Return what a paper's methods must say of a validation's summaries."""
    summaries = {measure: summary for measure, summary in validation.two_stage.items() if summary.pooled}
    if not summaries:
        return []
    scales = "".join(f", {clause}" for clause in _scales_in_words(summaries))
    fullest = max(summaries.values(), key=lambda summary: summary.sites)
    measures = joined([measure_name(measure) for measure in summaries])
    sentences = [f"We pooled the {measures} of {sites_in_words(fullest)} by {METHOD}{scales}."]
    if fullest.sites >= MIN_SITES_TO_PREDICT:
        sentences.append("We give 95% prediction intervals for a new site.")
    return sentences
