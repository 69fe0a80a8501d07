"""The standardised risks or means, as a section of the report."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from dsml_flower.methods.regression.effects.contents import Effect, Measure, Output, Quantity
from dsml_flower.methods.regression.report.coefficient_tables import NOT_ESTIMABLE
from dsml_flower.report import follow_up_words
from dsml_flower.report.blocks import Block, Heading, Sentences, Table, height
from dsml_flower.report.contents import Report
from dsml_flower.report.formats import UNDEFINED, capitalised, joined
from dsml_flower.report.section import Place, Section
from dsml_flower.report.spreadsheets import csv_bytes
from dsml_flower.support.text import counted, printable, quoted

_MAX_LINES_ON_A_SCREEN = 21  # The tables were asked for, so they get half a screen whatever else there is.


class _Format(NamedTuple):
    factor: int  # 100 for percentages
    decimals: int

    @classmethod
    def suiting(cls, effects: list[Effect], factor: int, fewest_decimals: int) -> "_Format":
        """Return the format that shows two digits of the narrowest interval's width."""
        decimals = fewest_decimals
        for effect in effects:
            if effect.ci_low is not None and effect.ci_high is not None and effect.ci_low < effect.ci_high:
                width = factor * (effect.ci_high - effect.ci_low)
                decimals = max(decimals, 1 - math.floor(math.log10(width)))
        return cls(factor, decimals)

    def number(self, value: float | None) -> str:
        return "too large" if value is None else f"{self.factor * value:z.{self.decimals}f}"

    def cell(self, effect: Effect, unit: str = "") -> str:
        if effect.estimate is None:
            return "withheld" if effect.withheld else NOT_ESTIMABLE
        return f"{self.number(effect.estimate)}{unit} ({self.number(effect.ci_low)} to {self.number(effect.ci_high)})"


class EffectsSection(Section, name="regression.Effects"):
    column: str
    reference: str
    quantity: Quantity
    effects: list[Effect]
    has_sandwich: bool
    has_random_effects: bool
    has_own_baselines: bool

    place = Place.RESULT

    def json(self) -> dict[str, Any]:
        return {"effects": [self._keys(effect) for effect in self.effects]}

    def _keys(self, effect: Effect) -> dict[str, Any]:
        keys = {"column": self.column, **effect._asdict()}
        del keys["output"], keys["withheld"]
        keys["reference"] = None if effect.measure == "mean" else self.reference
        if effect.output.outcome is not None:
            keys["class"] = effect.output.outcome
        if effect.output.time is not None:
            keys["time"] = effect.output.time
        if effect.withheld:
            keys["withheld"] = True
        return keys

    def files(self, report: Report) -> dict[str, bytes]:
        """A level comes with its column's name, since a spreadsheet makes a date of a bare 1-2."""
        rows = [self._keys(effect) for effect in self.effects]
        for row in rows:
            for key, column in {"level": self.column, "reference": self.column, "class": report.label}.items():
                if row.get(key) is not None:
                    row[key] = f"{column}={row[key]}"
            del row["column"]
        header = list(dict.fromkeys(key for row in rows for key in row))
        return {"effects.csv": csv_bytes([header, *([row.get(key) for key in header] for row in rows)])}

    def shared_with(self, site: str) -> Section:
        return self

    def blocks(self, report: Report) -> Iterator[Block]:
        yield Heading(f"Standardised {self.quantity}s")
        *tables, last = self._tables(report)
        yield from tables
        yield last._replace(footnote=self._footnote())

    def summary(self, report: Report, verbose: bool, room: int) -> Iterable[Block]:
        tables = self._tables(report)
        n_shown = len(tables)
        while not verbose and n_shown > 1 and height(tables[:n_shown]) > _MAX_LINES_ON_A_SCREEN:
            n_shown -= 1
        if n_shown == len(tables):
            return tables
        rest = counted(len(tables) - n_shown, "more table")
        return [*tables[:n_shown], Sentences([f"effects.csv and report.html have {rest} of {self.quantity}s."])]

    def _tables(self, report: Report) -> list[Table]:
        """Return a table for each class or time."""
        by_output: dict[Output, dict[str, dict[Measure, Effect]]] = {}
        for effect in self.effects:
            by_output.setdefault(effect.output, {}).setdefault(effect.level, {})[effect.measure] = effect
        difference = "difference, points" if self.quantity == "risk" else "difference"
        header = ["level", f"{self.quantity} (95% CI)", difference, "ratio"]
        tables = []
        for output, by_level in by_output.items():
            effects = [effect for measures in by_level.values() for effect in measures.values()]
            of_ratios = _Format.suiting([effect for effect in effects if effect.measure == "ratio"], 1, 2)
            factor, fewest_decimals = (100, 1) if self.quantity == "risk" else (1, 0)
            of_means = _Format.suiting(
                [effect for effect in effects if effect.measure != "ratio"], factor, fewest_decimals
            )
            levels = sorted(by_level, key=lambda level: level != self.reference)
            rows = [self._row(level, by_level[level], of_means, of_ratios) for level in levels]
            tables.append(Table(header, rows, self._title(output, report)))
        return tables

    def _row(self, level: str, measures: dict[Measure, Effect], of_means: _Format, of_ratios: _Format) -> list[str]:
        name = f"{self.column}={level}"
        mean = of_means.cell(measures["mean"], "%" if self.quantity == "risk" else "")
        if level == self.reference:
            return [name, mean, "reference", ""]
        ratio = of_ratios.cell(measures["ratio"])
        if measures["ratio"].estimate is None and measures["difference"].estimate is not None:
            ratio = UNDEFINED  # A mean may be 0 or less.
        return [name, mean, of_means.cell(measures["difference"]), ratio]

    def _title(self, output: Output, report: Report) -> str:
        of = quoted(report.label)
        if report.follow_up is not None:
            of = f"{follow_up_words.event(report.follow_up)} by time {output.time:g}"
        elif output.outcome is not None:
            of = f"{quoted(output.outcome)} in {quoted(report.label)}"
        elif self.quantity == "rate":
            of += f" per unit of {quoted(report.settings['exposure'])}"
        over = "the weighted patients" if report.settings.get("propensity") else "all patients"
        return f"{capitalised(self.quantity)} of {of}, standardised over {over}"

    def _footnote(self) -> str:
        random_effects = ", averaged over the random effects," if self.has_random_effects else ""
        return (
            f"Each {self.quantity} is the model's mean prediction{random_effects} if every patient had that level of "
            f"{printable(self.column)}, and all else were as it is. Differences and ratios are against the reference "
            "level, with 95% intervals."
        )

    def methods_sentences(self, report: Report) -> list[str]:
        covariance = "robust" if self.has_sandwich else "model-based"
        over = "all analysed patients"
        if report.settings.get("propensity"):
            over += ", under their propensity weights"
        if self.has_random_effects:
            over += " and over the distribution of the random effects"
        if self.has_own_baselines:
            over += ", each under their own site's baseline hazard"
        scales = "the logit scale for risks and the log scale for ratios"
        if self.quantity != "risk":
            scales = "the log scale for rates and ratios" if self.quantity == "rate" else "the log scale for ratios"
        times = dict.fromkeys(f"{effect.output.time:g}" for effect in self.effects if effect.output.time is not None)
        noun = "time" if len(times) == 1 else "times"
        by_when = f" by {noun} {joined(list(times))}" if times else ""
        sources = [f"the fit's {covariance} covariance", "the sampling variance of the covariates"]
        if times:
            sources.append("that of the baseline hazard")
        if report.settings.get("impute"):
            sources.append("that between the imputations (Rubin's rules)")
        return [
            f"We estimated the {self.quantity}{by_when} under each level of {self.column} by regression "
            f"standardisation (g-computation) over {over}, with its difference from and its ratio to that under "
            f"{self.column} = {self.reference}.",
            f"Their 95% intervals came from the delta method, with {joined(sources)}, on {scales}.",
        ]
