"""A regression's tables of estimates, for the terminal and the page."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from dsml_flower.families import family_named
from dsml_flower.report import follow_up_words, ratios
from dsml_flower.report.contents import Coefficient, Estimates, Figures, FollowUp, Heterogeneity
from dsml_flower.report.words import Grid, p_value, significant
from dsml_flower.support.text import counted, quoted

POOLED, WITHIN_SITES, UNADJUSTED = "pooled", "within sites", "unadjusted"
NOT_ESTIMABLE = "not estimable"
_INTERCEPT = "(intercept)"
_MOST_TERMS_IN_HEADLINE = 3


class Line(NamedTuple):
    """A term as it is printed. A ratio may be for 10 or 100 units, and the name then says so."""

    name: str
    units: int
    fits: dict[str, Figures]  # POOLED, and any of WITHIN_SITES and UNADJUSTED
    is_intercept: bool


def is_intercept(term: Coefficient) -> bool:
    return term.term.startswith(_INTERCEPT)


def is_site_intercept(term: Coefficient) -> bool:
    return term.term.startswith(f"{_INTERCEPT} site=")


def measure(family: str) -> str:
    return family_named(family).ratio_name or "difference"


def has_ratios(family: str) -> bool:
    return family_named(family).has_ratios


def differing(estimates: Estimates) -> list[Coefficient]:
    """The terms for which adjusting for site changes a conclusion."""
    return [term for term in estimates.coefficients if term.differs_within_sites]


def groups(estimates: Estimates, label: str, follow_up: FollowUp | None = None) -> dict[str, list[Coefficient]]:
    """The terms under the title of each class."""
    by_title: dict[str, list[Coefficient]] = {}
    modelled = family_named(estimates.family).modelled.capitalize()
    for term in estimates.coefficients:
        if follow_up is not None:
            title = f"{modelled} of {follow_up_words.event(follow_up)}"
        elif term.outcome is None:
            title = f"{modelled} of {quoted(label)}"
        else:
            reference = quoted(estimates.reference_class or "")
            title = f"{modelled} of {quoted(term.outcome)} against {reference} in {quoted(label)}"
        if estimates.errors != "model":
            title += f", with {estimates.errors} standard errors"
        by_title.setdefault(title, []).append(term)
    return by_title


def line_of(term: Coefficient) -> Line:
    name, units = term.term, term.units
    if term.reference is not None:
        name += f" (vs {term.reference})"
    if units > 1:
        name += f" (per {units:,})"
    given = {POOLED: term.figures, WITHIN_SITES: term.within_sites, UNADJUSTED: term.unadjusted}
    fits = {fit: ratios.for_units(figures, units) for fit, figures in given.items() if figures is not None}
    return Line(name, units, fits, is_intercept(term))


def lines_of(terms: Sequence[Coefficient]) -> list[Line]:
    """Without the sites' intercepts, which have a table of their own."""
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
    """For all of a model's tables, so that its classes can be compared."""
    return format_for(lines_of(estimates.coefficients), estimates.family, fits_shown(estimates))


def effect(figures: Figures, family: str, show: ratios.Format) -> list[str]:
    """The ratio or the difference, and its interval."""
    if figures.estimate is None:
        return [NOT_ESTIMABLE, ""]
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
    """A row for each line, with the `fits` side by side.

    errors: whether the first fit has its estimate and standard error.
    all_p: whether each fit has its p-value, or only the first.
    """
    of_ratios = has_ratios(family)
    first_name = (family_named(family).ratio_name or "estimate") if fits[0] == POOLED else fits[0]
    if fits[0] == POOLED and WITHIN_SITES in fits:
        first_name = POOLED
    header = ["term"]
    if errors and of_ratios:
        header += ["estimate", "std error"]
    header.append(first_name)
    if errors and not of_ratios:
        header.append("std error")
    header += ["95% CI", "p"]
    for fit in fits[1:]:
        header += [fit, "95% CI", "p"] if all_p else [fit, "95% CI"]

    def cells(line: Line, fit: str) -> list[str]:
        if fit not in line.fits or (line.is_intercept and fit != POOLED):
            return ["", "", ""]
        figures = line.fits[fit]
        if line.is_intercept and of_ratios and figures.estimate is not None:
            return ["", "", p_value(figures.p_value)]  # it gives a baseline, and no ratio
        return [*effect(figures, family, show), p_value(figures.p_value)]

    rows = []
    for line in lines:
        first, figures = cells(line, fits[0]), line.fits.get(fits[0], Figures())
        estimate, error = ("" if value is None else significant(value) for value in figures[:2])
        if errors and of_ratios:
            first = [estimate, error, *first]
        elif errors:
            first.insert(1, error)
        others = [cell for fit in fits[1:] for cell in cells(line, fit)[: 3 if all_p else 2]]
        rows.append([line.name, *first, *others])
    return Grid(header, rows)


def effects_only(lines: Sequence[Line], family: str) -> list[Line]:
    """For a table without the estimates, in which an intercept would have no figure."""
    return [line for line in lines if not (line.is_intercept and has_ratios(family))]


def intercepts(terms: Sequence[Coefficient], family: str) -> Grid:
    """Each with the baseline that it stands for."""
    baseline = None
    if has_ratios(family) and family_named(family).has_intercept:
        baseline = f"baseline {family_named(family).modelled}"
    rows = []
    for term in filter(is_intercept, terms):
        estimate, error = ("" if value is None else significant(value) for value in term.figures[:2])
        size, interval = effect(term.figures, family, ratios.three_figures if baseline else significant)
        size = "withheld" if term.withheld else size
        rows.append([term.term, estimate, error, size, interval] if baseline else [term.term, size, error, interval])
    return Grid(["term", "estimate", "std error", *([baseline] if baseline else []), "95% CI"], rows)


def by_site(estimates: Estimates, spread: Heterogeneity) -> list[tuple[str, Figures, list[str]]]:
    """Each site's figures for one term, and last those of the shared fit."""
    shared = shared_line(estimates, spread)
    sites = [one for one in estimates.by_site or () if (one.term, one.outcome) == (spread.term, spread.outcome)]
    figures = [ratios.for_units(one.figures, shared.units) for one in sites]
    show = ratios.format_for([*figures, shared.fits[POOLED]]) if has_ratios(estimates.family) else significant
    rows = []
    for site, own in zip(sites, figures, strict=True):
        if site.withheld:
            cells = ["withheld", ""]
        elif own.estimate is None:
            cells = ["not estimable", ""]
        else:
            cells = effect(own, estimates.family, show)
        rows.append((site.site, own, cells))
    return [*rows, ("all sites", shared.fits[POOLED], effect(shared.fits[POOLED], estimates.family, show))]


def shared_line(estimates: Estimates, spread: Heterogeneity) -> Line:
    place = spread.term, spread.outcome
    return line_of(next(one for one in estimates.coefficients if (one.term, one.outcome) == place))


def within_sites_headline(estimates: Estimates, many_classes: bool) -> list[str]:
    terms, family, sentences = differing(estimates), estimates.family, []
    for term in terms[:_MOST_TERMS_IN_HEADLINE]:
        line = line_of(term)
        show = format_for([line], family, (POOLED, WITHIN_SITES))
        pooled = effect(line.fits[POOLED], family, show)[0]
        within = effect(line.fits.get(WITHIN_SITES, Figures()), family, show)[0]
        name = line.name + (f" for {quoted(term.outcome or '')}" if many_classes else "")
        sentences.append(f"The {measure(family)} of {name} is {pooled} pooled, but {within} within sites.")
    if unnamed := len(terms) - len(sentences):
        sentences.append(f"Adjusting for site also changes {counted(unnamed, 'other term')}.")
    if terms:
        sentences.append("A pooled figure also reflects how the sites differ; one within sites does not.")
    return sentences
