"""The two-stage summary of the sites' own estimates, for the terminal and the page."""

from typing import Any

from dsml_flower.methods.regression.report import coefficient_tables, ratios
from dsml_flower.methods.regression.report.contents import Estimates, Figures, Heterogeneity
from dsml_flower.methods.regression.report.words import by_site_title, term_title
from dsml_flower.report import two_stage_words
from dsml_flower.report.contents import Report
from dsml_flower.report.formats import Grid, joined, p_value, significant
from dsml_flower.report.two_stage import TwoStage
from dsml_flower.support.text import counted

_SIGNIFICANT = 0.05
_MAX_NAMED_TERMS = 4
_ONLY_IN_FULL = ("withheld", "no estimate", "τ²", "Q")  # the columns for which a screen has no room

Row = tuple[str, Figures, list[str]]  # of a forest plot: its name, what is drawn, and its two cells


def table(report: Report, estimates: Estimates, in_full: bool = True) -> Grid:
    """Return the table of each line's mean over the sites, and of how far their own estimates differ."""
    rows = []
    for test in estimates.heterogeneity or ():
        summary = test.two_stage
        mean = "-"
        prediction = "-"
        spread = ["", ""]
        if summary.pooled is not None:
            (_, _, (size, interval)), *new_site = _summary_rows(estimates, test)
            mean = f"{size} ({interval})"
            prediction = new_site[0][2][1] if new_site else "-"
            spread = [f"{summary.pooled.i_squared:.0%}", f"{summary.pooled.tau_squared:.4g}"]
        counts = [str(count) for count in (summary.sites, summary.withheld, summary.without_estimate)]
        q = "" if test.q is None else significant(test.q)
        title = by_site_title(test, report, estimates)
        rows.append([title, *counts, mean, prediction, *spread, q, p_value(test.p_value)])
    size_name = f"{coefficient_tables.measure(estimates.family)} (95% CI)"
    header = ["term", "sites", "withheld", "no estimate", size_name, "at a new site", "I²", "τ²", "Q", "p of Q"]
    shown = [column for column, name in enumerate(header) if in_full or name not in _ONLY_IN_FULL]
    return Grid(header, rows).with_columns(shown)


def footnotes(report: Report, estimates: Estimates) -> list[str]:
    """Return the sentences on the sites that the summaries lack, and on how they could mislead."""
    summaries = {term_title(test, report): test.two_stage for test in estimates.heterogeneity or ()}
    if not summaries:
        return []
    sentences = list(two_stage_words.cautions(summaries))
    fullest = max(summaries.values(), key=lambda summary: summary.sites)
    if fullest.withheld:
        withheld = f"{fullest.withheld} of {fullest.all_sites} sites withheld their own estimates"
        sentences.insert(0, f"{withheld}. Their patients are in the shared fit only.")
    if any(summary.without_estimate for summary in summaries.values()):
        sentences.append("A term's summary is without the sites at which it is not estimable.")
    return sentences


def in_short(report: Report, estimates: Estimates) -> list[str]:
    """Return a sentence to stand for the `table`, if any term could be tested."""
    tested = [test for test in estimates.heterogeneity or () if test.p_value is not None]
    if not tested:
        return []
    tested.sort(key=lambda test: test.p_value or 0)
    differing = [test for test in tested if (test.p_value or 0) < _SIGNIFICANT]
    share = f"{len(differing) or 'none'} of {counted(len(tested), 'term')}"
    names = [term_title(test, report) + _i_squared_in_brackets(test.two_stage) for test in differing]
    if len(names) > _MAX_NAMED_TERMS:
        names[_MAX_NAMED_TERMS:] = [f"{len(names) - _MAX_NAMED_TERMS} more"]
    which = f": {joined(names)}" if names else ""
    return [f"The sites' own estimates differ (p < {_SIGNIFICANT}) for {share}{which}."]


def _i_squared_in_brackets(summary: TwoStage) -> str:
    return "" if summary.pooled is None else f" (I² {summary.pooled.i_squared:.0%})"


def forest_rows(estimates: Estimates, test: Heterogeneity) -> list[Row]:
    """Return the rows of a line's forest plot: each site, the shared fit, and then any two-stage summary."""
    return [*coefficient_tables.by_site(estimates, test), *_summary_rows(estimates, test)]


def _summary_rows(estimates: Estimates, test: Heterogeneity) -> list[Row]:
    """Return a row for the mean over the sites and one for a new site, as far as there are any."""
    summary = test.two_stage
    if summary.pooled is None:
        return []
    units = coefficient_tables.shared_line(estimates, test).units
    intervals = {
        two_stage_words.MEAN: summary.pooled.interval,
        two_stage_words.NEW_SITE: summary.pooled.prediction_interval,
    }
    by_name = {}
    for name, interval in intervals.items():
        if interval is not None:
            by_name[name] = ratios.for_units(_figures_of(summary, interval), units)
    show = ratios.format_for(by_name.values()) if summary.scale == "log" else significant
    return [(name, row, coefficient_tables.effect(row, estimates.family, show)) for name, row in by_name.items()]


def _figures_of(summary: TwoStage, interval: tuple[float, float]) -> Figures:
    """Return the mean over the sites as a coefficient, with one of its two intervals."""
    pooled = summary.pooled
    assert pooled is not None
    ratio = summary.unscaled(pooled.estimate) if summary.scale == "log" else None
    low, high = map(summary.unscaled, interval)
    return Figures(pooled.estimate, pooled.std_error, ratio, low, high, pooled.p_value)


def two_stage_keys(summary: TwoStage) -> dict[str, Any]:
    """Return its keys of report.json. As in a coefficient, `estimate` is before any `exp`, and intervals after."""
    figures = Figures() if summary.pooled is None else _figures_of(summary, summary.pooled.interval)
    keys = summary.as_stored()
    del keys["by_site"], keys["scale"]  # The report's `by_site` and `family` have these.
    return keys | figures._asdict()


def methods_sentences(estimates: Estimates) -> list[str]:
    """Return what a paper's methods must say of the sites' own estimates."""
    summaries = [test.two_stage for test in estimates.heterogeneity or ()]
    if not summaries:
        return []
    fullest = max(summaries, key=lambda summary: summary.sites)
    sites = two_stage_words.sites_in_words(fullest)
    if fullest.pooled is None:
        return [f"The model was also fitted at each site alone, which gave estimates at {sites}."]
    predicts = "" if fullest.pooled.prediction_interval is None else ", and give a 95% prediction interval"
    return [
        f"We also fitted the model at each site alone, and pooled the estimates of {sites} by "
        f"{two_stage_words.METHOD}.",
        f"We measured their heterogeneity by Cochran's Q, I² and τ²{predicts}.",
    ]
