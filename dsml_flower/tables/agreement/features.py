"""Making one feature of what the sites say of a column.

A feature is an agreed column: a number with its pooled mean and scale, or a category with its levels. A site names
a value by listing it in its summary. A numeric column has codes if its values are a few small whole numbers.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from dsml_flower.support.notices import Notice
from dsml_flower.support.text import printable, quoted, sites_named
from dsml_flower.tables.agreement.levels import LevelMerge, with_the_other_answer
from dsml_flower.tables.agreement.result import Agreement
from dsml_flower.tables.agreement.summary import MAX_CODES, ColumnSummary, Summary
from dsml_flower.tables.checks.codings import Coding
from dsml_flower.tables.checks.units import unit_warnings
from dsml_flower.tables.design import ROUNDING_NOISE
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.formula.strata import advice_on_matched_sets
from dsml_flower.tables.limits import MAX_LEVELS
from dsml_flower.tables.options import ColumnOptions


class _SiteMoments(NamedTuple):
    n_rows: int  # that have a value
    mean: float
    squares: float  # the sum of squared distances from the mean


@dataclass
class FeatureMerge:
    """Agrees the features one at a time, and adds its doubts to `result`."""

    summaries: Mapping[str, Summary]
    options: ColumnOptions
    levels: LevelMerge
    result: Agreement
    exact: bool  # The method gives estimates, so a column whose values were withheld is not just left out.
    to_be_counted: bool  # This is a draft from the names alone, and a masked total will count the rows.

    def __post_init__(self) -> None:
        self.n_rows = sum(summary.rows for summary in self.summaries.values())

    def agreed(self, by_site: dict[str, ColumnSummary]) -> Feature | None:
        """Return the feature for one column, or None if it cannot be used."""
        name = next(iter(by_site.values())).name
        about = f"Column {quoted(name)}"
        numeric = _of_kind(by_site, "number")
        text = _of_kind(by_site, "category")
        empty = _of_kind(by_site, "empty")
        lacking = [site for site in self.summaries if site not in by_site]
        if lacking and not self.options.site_may_lack(name):
            self.result.add_problem(
                f"{about} is at {sites_named(by_site)} but not at {sites_named(lacking)}. Give it one name "
                "everywhere, or leave it out with ⟦drop⟧. A regression can impute it there, with ⟦impute=20⟧."
            )
        if numeric and text:
            self.result.add_problem(
                f"{about} is numeric at {sites_named(numeric)} but text at {sites_named(text)}. Code it the same "
                "way everywhere (⟦recode⟧), declare the text with ⟦missing⟧, or use ⟦categorical⟧."
            )
            return None
        feature = self._number(name, numeric) if numeric else self._category(name, text, by_site)
        if feature is None and self.exact and any(column.withheld for column in by_site.values()):
            remedy = "Leave it out"
            if not numeric:
                remedy = f"List its values, as in ⟦levels={printable(name)}=V,V⟧, or leave it out"
            self.result.add_problem(
                f"{about} has too few values at each site for its policy (min-group-rows) to tell any. {remedy} "
                f"(⟦drop⟧, ⟦formula⟧).{advice_on_matched_sets(name, self.options)}"
            )
        elif feature is None:
            self.result.notes.append(Notice.general(f"{about} was left out: no site has enough values of it."))
        elif empty and self.options.imputes_gaps and self.options.impute is None:
            taken = "take the other sites' mean" if numeric else "count as the level '(missing)'"
            if not self.exact:  # What becomes of a gap depends on the model, whose own note says it.
                taken = "are kept with a gap there"
            remedy = " ⟦impute=20⟧ would impute it there." if self.exact else ""
            self.result.notes.append(
                Notice.about(empty, f"{about} is wholly missing at {sites_named(empty)}, whose rows {taken}.{remedy}")
            )
        self.result.observed[name] = self._share_observed(by_site)
        if any(column.may_have_gaps for column in by_site.values()):
            self.result.may_have_gaps.add(name)
        return feature

    def _share_observed(self, by_site: dict[str, ColumnSummary]) -> float:
        return sum(column.present for column in by_site.values()) / max(self.n_rows, 1)

    def _number(self, name: str, by_site: dict[str, ColumnSummary]) -> Feature | None:
        """Pool the sites' means and sums of squares, or return None if no site gave any."""
        sites = [
            _SiteMoments(column.present, column.mean, column.squares)
            for column in by_site.values()
            if column.mean is not None and column.present
        ]
        if not sites:
            return None
        # Measuring from one site's mean keeps the digits of a column that lies far from zero.
        base = sites[0].mean
        n_present = sum(site.n_rows for site in sites)
        offset = math.fsum(site.n_rows * (site.mean - base) for site in sites) / n_present
        squares = math.fsum(site.squares + site.n_rows * (site.mean - base - offset) ** 2 for site in sites)
        # Imputed rows sit at the mean, so they count as rows and add no spread.
        scale = 0.0 if _is_constant(sites) else math.sqrt(squares / self.n_rows)
        codings = {
            site: Coding(column.codes, column.present, column.rare_codes)
            for site, column in by_site.items()
            if column.codes is not None
        }
        if not self.levels.one_file:
            self.result.warnings += self.levels.overlaps(name, codings) or self._unit_warnings(name, by_site, codings)
        codes = _all_codes(by_site, codings)
        return Feature(name=name, mean=base + offset, scale=scale or 1.0, constant=not scale, codes=codes)

    def _unit_warnings(self, name: str, by_site: dict[str, ColumnSummary], codings: dict[str, Coding]) -> list[Notice]:
        has_codes_everywhere = len(codings) == len(by_site)
        if has_codes_everywhere and all(set(coding.counts) <= {"0", "1"} for coding in codings.values()):
            return []  # A yes or no has no unit.
        return unit_warnings(name, by_site, self.options.is_duration(name))

    def _category(self, name: str, text: dict[str, ColumnSummary], by_site: dict[str, ColumnSummary]) -> Feature | None:
        """Unite the levels of the sites that hold `text`, or return None if they named none."""
        codings = {site: Coding(column.levels or {}, column.present, column.withheld) for site, column in text.items()}
        levels = self.levels.agreed(name, codings, MAX_LEVELS, MAX_CODES)
        has_unnamed = any(column.withheld for column in text.values())
        if self.to_be_counted and has_unnamed and not self.options.levels_of(name):
            levels = with_the_other_answer(levels)
        if not levels:
            return None
        has_gaps = len(by_site) < len(self.summaries) or any(
            column.present < self.summaries[site].rows for site, column in by_site.items()
        )
        return Feature(
            name=name,
            levels=self.levels.as_declared(name, levels),
            other_level=has_unnamed,
            missing_level=has_gaps and self.options.impute is None,
        )


def _of_kind(by_site: dict[str, ColumnSummary], kind: str) -> dict[str, ColumnSummary]:
    return {site: column for site, column in by_site.items() if column.kind == kind}


def _all_codes(by_site: dict[str, ColumnSummary], codings: dict[str, Coding]) -> tuple[int, ...]:
    """Return every value of a column of small whole numbers, or none if some site has not named all of its own."""
    if all(column.zero_or_one for column in by_site.values()):  # This holds where a policy withheld a rare one too.
        return (0, 1)
    if len(codings) < len(by_site) or any(coding.incomplete for coding in codings.values()):
        return ()
    return tuple(sorted({int(code) for coding in codings.values() for code in coding.counts}))


def _is_constant(sites: list[_SiteMoments]) -> bool:
    """Return whether each site has one value, and all have the same but for how it was stored."""
    means = [site.mean for site in sites]
    noise = 0 if all(mean % 1 == 0 for mean in means) else ROUNDING_NOISE / 2 * abs(means[0])
    return max(means) - min(means) <= noise and not any(site.squares for site in sites)
