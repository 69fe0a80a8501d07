"""A regression's tables of estimates, for the terminal and the page."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from dsml_flower.families import family_named
from dsml_flower.methods.regression.report import ratios
from dsml_flower.methods.regression.report.contents import Coefficient, Estimates, Figures, Heterogeneity
from dsml_flower.report import follow_up_words
from dsml_flower.report.contents import Report
from dsml_flower.report.formats import Grid, p_value, significant
from dsml_flower.support.text import counted, listed, quoted

POOLED = "pooled"
WITHIN_SITES = "within sites"
UNADJUSTED = "unadjusted"
NOT_ESTIMABLE = "not estimable"
LEFT_OUT = "left out"  # by the lasso
_INTERCEPT = "(intercept)"
_MAX_TERMS_IN_HEADLINE = 3


class Line(NamedTuple):
    """A term as it is printed. A ratio may be for 10 or 100 units, and the name then says so."""

    name: str
    units: int
    fits: dict[str, Figures]  # POOLED, and any of WITHIN_SITES and UNADJUSTED
    is_intercept: bool
    fmi: float | None = None  # the fraction of missing information, of the POOLED fit


def is_intercept(term: Coefficient) -> bool:
    return term.term.startswith(_INTERCEPT)


def is_site_intercept(term: Coefficient) -> bool:
    return term.term.startswith(f"{_INTERCEPT} site=")


def measure(family: str) -> str:
    """Return what an effect is called in this family, such as `odds ratio`."""
    return family_named(family).ratio_name or "difference"


def has_ratios(family: str) -> bool:
    return family_named(family).has_ratios


def differing(estimates: Estimates) -> list[Coefficient]:
    """Return the terms for which adjusting for site changes a conclusion."""
    return [term for term in estimates.coefficients if term.differs_within_sites]


def groups(estimates: Estimates, report: Report) -> dict[str, list[Coefficient]]:
    """Return the terms under the title of each class."""
    label = report.label
    follow_up = report.follow_up
    by_title: dict[str, list[Coefficient]] = {}
    modelled = family_named(estimates.family).modelled.capitalize()
    for term in estimates.coefficients:
        if follow_up is not None:
            title = follow_up_words.modelled(follow_up, family_named(estimates.family).modelled)
        elif term.outcome is None:
            title = f"{modelled} of {quoted(label)}"
        else:
            compared = _compared(term.outcome, estimates.reference_class or "", report)
            title = f"{modelled} of {compared} in {quoted(label)}"
        if estimates.errors != "model":
            title += f", with {estimates.errors} standard errors"
        by_title.setdefault(title, []).append(term)
    return by_title


def _compared(outcome: str, reference: str, report: Report) -> str:
    """Name two classes by the label's own values. Under ⟦positive⟧ the model may call them 0 and 1."""
    cases = report.settings.get("positive")
    if cases and (outcome, reference) == ("1", "0") and list(cases) != [outcome]:
        controls = listed(report.settings.get("negative", ())) or "the rest"
        return f"{listed(cases)} against {controls}"
    return f"{quoted(outcome)} against {quoted(reference)}"


def line_of(term: Coefficient) -> Line:
    """Return a term with its printed name, and its figures for the units that the name says."""
    name = term.term
    units = term.units
    if term.reference is not None:
        name += f" (vs {term.reference})"
    if units > 1:
        name += f" (per {units:,})"
    given = {POOLED: term.figures, WITHIN_SITES: term.within_sites, UNADJUSTED: term.unadjusted}
    fits = {fit: ratios.for_units(figures, units) for fit, figures in given.items() if figures is not None}
    return Line(name, units, fits, is_intercept(term), term.fmi)


def lines_of(terms: Sequence[Coefficient]) -> list[Line]:
    """Return the lines of all terms but the sites' intercepts, which have a table of their own."""
    return [line_of(term) for term in terms if not is_site_intercept(term)]


def fits_shown(estimates: Estimates) -> list[str]:
    fits = [POOLED]
    if differing(estimates):
        fits.append(WITHIN_SITES)
    if any(term.unadjusted is not None for term in estimates.coefficients):
        fits.append(UNADJUSTED)
    return fits


def format_for(lines: Sequence[Line], family: str, fits: Collection[str]) -> ratios.Format:
    if not has_ratios(family):
        return significant
    effects = [line for line in lines if not line.is_intercept]
    return ratios.format_for(line.fits[fit] for line in effects for fit in fits if fit in line.fits)


def shared_format(estimates: Estimates) -> ratios.Format:
    """Return one format for all of a model's tables, so that its classes can be compared."""
    return format_for(lines_of(estimates.coefficients), estimates.family, fits_shown(estimates))


def effect(figures: Figures, family: str, show: ratios.Format) -> list[str]:
    """Return two cells: the ratio or the difference, and its interval."""
    if figures.estimate is None:
        return [NOT_ESTIMABLE, ""]
    if figures.estimate == 0 and figures.std_error is None:
        return [LEFT_OUT, ""]
    size = figures.ratio if has_ratios(family) else figures.estimate
    if figures.ci_low is None and figures.ci_high is None and size is not None:
        return [show(size), ""]
    return [show(size), f"{show(figures.ci_low)} to {show(figures.ci_high)}"]


def table(
    lines: Sequence[Line],
    family: str,
    fits: Sequence[str],
    show: ratios.Format,
    errors: bool = True,
    all_p: bool = True,
) -> Grid:
    """Return a row for each line, with the `fits` side by side.

    errors: whether the first fit has its estimate and standard error.
    all_p: whether each fit has its p-value, or only the first. Without it there is no room for the FMI either.
    """
    of_ratios = has_ratios(family)
    first_fit, *other_fits = fits
    first_name = first_fit
    if first_fit == POOLED and WITHIN_SITES not in fits:
        first_name = family_named(family).ratio_name or "estimate"
    n_other_cells = 3 if all_p else 2

    def row(name: str, cells_by_fit: list[list[str]], estimate: str, error: str, fmi: str) -> list[str]:
        """Lay out a row, or the header, from each fit's effect, interval and p-value."""
        size, interval, p = cells_by_fit[0]
        if not errors:
            cells = [name, size, interval, p]
        elif of_ratios:
            cells = [name, estimate, error, size, interval, p]
        else:  # The difference is the estimate itself.
            cells = [name, size, error, interval, p]
        cells.append(fmi)
        for other_cells in cells_by_fit[1:]:
            cells += other_cells[:n_other_cells]
        return cells

    header = row("term", [[name, "95% CI", "p"] for name in (first_name, *other_fits)], "estimate", "std error", "FMI")
    rows = []
    for line in lines:
        cells_by_fit = [_cells_of_fit(line, fit, family, show) for fit in fits]
        estimate, error = _estimate_and_error(line.fits.get(first_fit, Figures()))
        fmi = f"{line.fmi:.2f}" if line.fmi is not None and first_fit == POOLED and all_p else ""
        rows.append(row(line.name, cells_by_fit, estimate, error, fmi))
    return _without_empty_errors(Grid(header, rows))


def _without_empty_errors(grid: Grid) -> Grid:
    """Leave out the columns of standard errors, intervals and p-values that are empty, as the lasso's are."""
    kept = [
        column
        for column, name in enumerate(grid.header)
        if name not in ("std error", "95% CI", "p", "FMI") or any(row[column] for row in grid.rows)
    ]
    return Grid([grid.header[column] for column in kept], [[row[column] for column in kept] for row in grid.rows])


def _cells_of_fit(line: Line, fit: str, family: str, show: ratios.Format) -> list[str]:
    """Return a line's effect, interval and p-value in one fit."""
    if fit not in line.fits or (line.is_intercept and fit != POOLED):
        return ["", "", ""]
    figures = line.fits[fit]
    if line.is_intercept and has_ratios(family) and figures.estimate is not None:
        return ["", "", p_value(figures.p_value)]  # It gives a baseline, and no ratio.
    return [*effect(figures, family, show), p_value(figures.p_value)]


def _estimate_and_error(figures: Figures) -> list[str]:
    return ["" if value is None else significant(value) for value in (figures.estimate, figures.std_error)]


def effects_only(lines: Sequence[Line], family: str) -> list[Line]:
    """Return the lines for a table without the estimates, in which an intercept would have no ratio."""
    return [line for line in lines if not (line.is_intercept and has_ratios(family))]


def intercepts(terms: Sequence[Coefficient], family: str) -> Grid:
    """Return the table of intercepts. In a family of ratios, each has the baseline that it stands for."""
    if family_named(family).is_ordered:
        return _thresholds(terms)
    has_baselines = has_ratios(family) and family_named(family).has_intercept
    rows = []
    for term in filter(is_intercept, terms):
        estimate, error = _estimate_and_error(term.figures)
        size, interval = effect(term.figures, family, ratios.three_figures if has_baselines else significant)
        if term.withheld:
            size = "withheld"
        if has_baselines:
            rows.append([term.term, estimate, error, size, interval])
        else:
            rows.append([term.term, size, error, interval])
    header = ["term", "estimate", "std error", "95% CI"]
    if has_baselines:
        header.insert(-1, f"baseline {family_named(family).modelled}")
    return _without_empty_errors(Grid(header, rows))


def _thresholds(terms: Sequence[Coefficient]) -> Grid:
    """Return the intercepts of ordered classes, which are read as log odds."""
    rows = []
    for term in filter(is_intercept, terms):
        estimate, error = _estimate_and_error(term.figures)
        rows.append([term.term, "withheld" if term.withheld else estimate or NOT_ESTIMABLE, error])
    return Grid(["term", "estimate", "std error"], rows)


def by_site(estimates: Estimates, test: Heterogeneity) -> list[tuple[str, Figures, list[str]]]:
    """Return each site's name, figures and cells for the tested term, and last those of the shared fit."""
    shared = shared_line(estimates, test)
    pooled = shared.fits[POOLED]
    terms = [term for term in estimates.by_site or () if (term.term, term.outcome) == (test.term, test.outcome)]
    figures_by_site = [ratios.for_units(term.figures, shared.units) for term in terms]
    show = ratios.format_for([*figures_by_site, pooled]) if has_ratios(estimates.family) else significant
    rows = []
    for term, figures in zip(terms, figures_by_site, strict=True):
        cells = ["withheld", ""] if term.withheld else effect(figures, estimates.family, show)
        rows.append((term.site, figures, cells))
    return [*rows, ("all sites", pooled, effect(pooled, estimates.family, show))]


def shared_line(estimates: Estimates, test: Heterogeneity) -> Line:
    """Return the shared fit's line for the tested term."""
    terms = (term for term in estimates.coefficients if (term.term, term.outcome) == (test.term, test.outcome))
    return line_of(next(terms))


def within_sites_headline(estimates: Estimates, many_classes: bool) -> list[str]:
    """Return the sentences on the terms for which adjusting for site changes a conclusion."""
    terms = differing(estimates)
    family = estimates.family
    sentences = []
    for term in terms[:_MAX_TERMS_IN_HEADLINE]:
        line = line_of(term)
        show = format_for([line], family, (POOLED, WITHIN_SITES))
        pooled = effect(line.fits[POOLED], family, show)[0]
        within = effect(line.fits.get(WITHIN_SITES, Figures()), family, show)[0]
        name = line.name + (f" for {quoted(term.outcome or '')}" if many_classes and term.outcome else "")
        sentences.append(f"The {measure(family)} of {name} is {pooled} pooled, but {within} within sites.")
    n_unnamed = len(terms) - len(sentences)
    if n_unnamed:
        sentences.append(f"Adjusting for site also changes {counted(n_unnamed, 'other term')}.")
    if terms:
        sentences.append("A pooled figure also reflects how the sites differ; one within sites does not.")
    return sentences
