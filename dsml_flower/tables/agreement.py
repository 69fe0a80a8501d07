"""From the sites' summaries to one schema, naming every disagreement on the way."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from dsml_flower.errors import InputError
from dsml_flower.tables.limits import MAX_CLASSES, MAX_ENCODED_COLUMNS, MAX_LEVELS
from dsml_flower.tables.names import column_key, folded_key, level_key, natural_order, shortest, without_zero_fraction
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.schema import Feature, Schema
from dsml_flower.tables.summary import ColumnSummary, Counts, Summary, is_positive
from dsml_flower.tables.units import unit_warnings
from dsml_flower.text import listed, nearest, quoted, sites_named


@dataclass
class Agreement:
    schema: Schema | None = None  # only where there is no problem
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    too_few_classes: list[str] = field(default_factory=list)  # the problems that one more site could settle
    class_counts: dict[str, dict[str, int | None]] = field(default_factory=dict)  # by site; None is withheld

    def settled(self) -> Schema:
        if self.schema is None:
            raise InputError.joined([InputError(problem) for problem in self.problems])
        return self.schema


def agree(summaries: Mapping[str, Summary], options: ColumnOptions) -> Agreement:
    return _Negotiation(dict(sorted(summaries.items())), options).conclude()


class _Negotiation:
    def __init__(self, summaries: dict[str, Summary], options: ColumnOptions) -> None:
        self.summaries, self.options = summaries, options
        self.rows = sum(summary.rows for summary in summaries.values())
        self.result = Agreement()
        self.problems, self.notes, self.warnings = self.result.problems, self.result.notes, self.result.warnings
        self.total = self.total_squares = 0.0  # over all cells of the pooled matrix

    def conclude(self) -> Agreement:
        order = self._name_array_columns()
        by_key: dict[str, dict[str, ColumnSummary]] = {}
        for site, summary in self.summaries.items():
            for column in summary.columns:
                by_key.setdefault(column_key(column.name), {})[site] = column
        self._check_options(by_key)
        features = [self._feature(by_key[key]) for key in sorted(by_key, key=natural_order)]
        columns = tuple(feature for feature in features if feature is not None)
        label = next(iter(self.summaries.values())).origin.label
        if not any(summary.labels or summary.unnamed_labels for summary in self.summaries.values()):
            return self.result  # `check` without a label
        classes = self._classes(label)
        cells = self.rows * (width := sum(column.width for column in columns))
        if width > MAX_ENCODED_COLUMNS:
            widest = max(columns, key=lambda column: column.width).name
            self.problems.append(
                f"The categories make {width:,} columns, and the limit is {MAX_ENCODED_COLUMNS:,}. "
                f"Leave out the widest, {quoted(widest)}, with --drop."
            )
        if not columns and not self.problems:
            self.problems.append("No column has values that the sites can use. Check --missing and --drop.")
        if not self.problems:
            variance = self.total_squares / cells - (self.total / cells) ** 2
            self.result.schema = Schema(
                columns=columns,
                classes=classes,
                label=label,
                text_labels=all(summary.origin.text_labels for summary in self.summaries.values()),
                order=order,
                variance=variance if variance > 1e-12 else 1.0,
                options=self.options,
            )
        return self.result

    def _name_array_columns(self) -> tuple[str, ...]:
        """The order that all named tables share. Sites that hold bare arrays take their names from it."""
        arrays = [site for site, summary in self.summaries.items() if summary.origin.positional]
        named = [summary for summary in self.summaries.values() if not summary.origin.positional]
        orders = [tuple(column.name for column in summary.columns) for summary in named or self.summaries.values()]
        order = orders[0] if len({tuple(map(column_key, names)) for names in orders}) == 1 else ()
        for site in arrays if named else ():
            summary = self.summaries[site]
            if len(summary.columns) != len(order):
                raise InputError(
                    f"Site {quoted(site)} holds an array of {len(summary.columns)} columns, which cannot be matched "
                    "with the other sites' columns by position. Give it a data frame with column names."
                )
            columns = tuple(replace(column, name=name) for column, name in zip(summary.columns, order, strict=True))
            self.summaries[site] = replace(summary, columns=columns)
        return order

    def _check_options(self, by_key: dict[str, dict[str, ColumnSummary]]) -> None:
        for name in self.options.named_columns():
            if all(name in summary.origin.absent_columns for summary in self.summaries.values()):
                self.problems.append(
                    f"An option names the column {quoted(name)}, which no site has.{nearest(column_key(name), by_key)}"
                )

    def _feature(self, by_site: dict[str, ColumnSummary]) -> Feature | None:
        name = next(iter(by_site.values())).name
        about = f"Column {quoted(name)}"
        numeric, text, empty = (
            {site: column for site, column in by_site.items() if column.kind == kind}
            for kind in ("number", "category", "empty")
        )
        if lacking := [site for site in self.summaries if site not in by_site]:
            self.problems.append(
                f"{about} is at {sites_named(by_site)} but not at {sites_named(lacking)}. Give it one name "
                "everywhere, or leave it out with --drop."
            )
        if numeric and text:
            self.problems.append(
                f"{about} is numeric at {sites_named(numeric)} but text at {sites_named(text)}. Code it the same "
                "way everywhere, declare the text with --missing, or use --categorical."
            )
            return None
        feature = self._number(name, numeric) if numeric else self._category(name, text, by_site)
        if feature is None:
            self.notes.append(f"{about} was left out: no site has enough values of it.")
        elif empty:
            taken = "take the other sites' mean" if numeric else "count as the level '(missing)'"
            self.notes.append(f"{about} is wholly missing at {sites_named(empty)}, whose rows {taken}.")
        return feature

    def _number(self, name: str, by_site: dict[str, ColumnSummary]) -> Feature | None:
        parts = [(c.present, c.mean, c.squares) for c in by_site.values() if c.mean is not None and c.present]
        if not parts:
            return None
        base, present = parts[0][1], sum(rows for rows, _, _ in parts)
        offset = math.fsum(rows * (mean - base) for rows, mean, _ in parts) / present
        squares = math.fsum(within + rows * (mean - base - offset) ** 2 for rows, mean, within in parts)
        # Imputed rows sit at the mean, so they count as rows and add no spread.
        scale = math.sqrt(squares / self.rows)
        self.total_squares += self.rows * (scale > 0)
        self.warnings += unit_warnings(name, by_site)
        return Feature(name=name, mean=base + offset, scale=scale or 1.0)

    def _category(self, name: str, text: dict[str, ColumnSummary], by_site: dict[str, ColumnSummary]) -> Feature | None:
        levels = self._union(name, {site: column.levels or {} for site, column in text.items()}, MAX_LEVELS)
        if not levels:
            return None
        self.total += self.rows
        self.total_squares += self.rows
        return Feature(
            name=name,
            levels=levels,
            other_level=any(column.withheld for column in text.values()),
            missing_level=any(column.present < self.summaries[site].rows for site, column in by_site.items()),
        )

    def _union(self, column: str, by_site: dict[str, Counts], limit: int) -> tuple[str, ...]:
        distinct = self.options.lists("distinct_levels", column)
        groups: dict[str, dict[str, list[str]]] = {}
        for site, levels in by_site.items():
            for level in levels:
                groups.setdefault(level if distinct else folded_key(level), {}).setdefault(level, []).append(site)
        merged: list[str] = []
        undecided: list[str] = []
        for group in groups.values():
            if len(set(map(level_key, group))) > 1:
                sites = [site for holders in group.values() for site in holders]
                # Within one file the difference may be meant, as in the letters 'a' and 'A'.
                doubtful = len(set(sites)) < len(sites) and not self.options.lists("merge_levels", column)
                where = " and ".join(f"{quoted(level)} at {sites_named(holders)}" for level, holders in group.items())
                (undecided if doubtful else merged).append(where)
        about = f"Column {quoted(column)} has values that differ only in case or a trailing dot"
        if undecided:
            self.problems.append(
                f"{about}: {'; '.join(undecided[:3])}. Use --merge-levels if they mean the same, or "
                "--distinct-levels if not."
            )
        elif merged:
            spellings = "; ".join(merged[:3])
            self.notes.append(f"{about}: {spellings}. They were merged; --distinct-levels keeps them apart.")
        self._note_own_coding(column, groups)
        if len(groups) > limit:
            self.problems.append(
                f"Column {quoted(column)} has {len(groups):,} values over all sites, and the limit is {limit:,}. "
                "Group them first."
            )
        names = [shortest(groups[key]) for key in sorted(groups, key=natural_order)]
        # Strings given as labels in Python come back as they were given.
        verbatim = distinct or all(s.origin.text_labels and s.origin.label == column for s in self.summaries.values())
        return tuple(names if verbatim else map(without_zero_fraction, names))

    def _note_own_coding(self, column: str, groups: dict[str, dict[str, list[str]]]) -> None:
        """`M` and `F` at one site and `male` and `female` at another would be four levels without a word."""
        holders = {shortest(group): set().union(*group.values()) for group in groups.values()}
        held = Counter(site for sites in holders.values() for site in sites)
        sharing = {site for sites in holders.values() if len(sites) > 1 for site in sites}
        apart = sorted(site for site, count in held.items() if count > 1 and site not in sharing)
        if apart and sum(count > 1 for count in held.values()) > 1:
            own = [level for level, sites in holders.items() if apart[-1] in sites]
            self.warnings.append(
                f"Column {quoted(column)} has no value at {sites_named(apart)} that another site has: "
                f"{listed(own, 3)} against {listed((level for level in holders if level not in own), 3)}. "
                "If they mean the same, code them the same way."
            )

    def _classes(self, label: str) -> tuple[str, ...]:
        classes = self._union(label, {site: summary.labels for site, summary in self.summaries.items()}, MAX_CLASSES)
        key = self.options.level_key(label)
        index = {key(name): at for at, name in enumerate(classes)}
        if self.options.positive:
            classes, index = self._two_classes(label, classes), {"0": 0, "1": 1}
        for site, summary in self.summaries.items():
            counts: dict[str, int | None] = dict.fromkeys(classes, None if _hides_classes(summary) else 0)
            seen: dict[str, list[int | None]] = {}
            for name, count in (summary.labels if summary.outcomes is None else summary.outcomes).items():
                if key(name) in index:
                    seen.setdefault(classes[index[key(name)]], []).append(count)
            counts |= {name: None if None in parts else sum(filter(None, parts)) for name, parts in seen.items()}
            self.result.class_counts[site] = counts
        self._judge_classes(label, classes)
        return classes

    def _judge_classes(self, label: str, classes: tuple[str, ...]) -> None:
        by_class = {name: [counts[name] for counts in self.result.class_counts.values()] for name in classes}
        hiding = [site for site, summary in self.summaries.items() if summary.unnamed_labels]
        unnamed = f"The policy (min-group-rows) withheld rare values of {quoted(label)} at {sites_named(hiding)}."
        if sum(any(count != 0 for count in counts) for counts in by_class.values()) < 2:
            remedy = "Check --label and --positive, or add a site that holds another class."
            self._lacks_class(
                f"Column {quoted(label)} has fewer than two classes over {sites_named(self.summaries)}, so there is "
                f"nothing to tell apart. {f'{unnamed} Name the outcome with --positive.' if hiding else remedy}"
            )
        elif hiding and not self.options.positive:
            self.warnings.append(f"{unnamed} If no site named one, its rows were left out, and it is never predicted.")
        lone = [name for name, counts in by_class.items() if None not in counts and sum(filter(None, counts)) == 1]
        if lone and self.rows >= 20 * len(classes):
            self.warnings.append(f"Only one row in all has the class {listed(lone)}. Is it a slip of the pen?")

    def _lacks_class(self, problem: str) -> None:
        self.problems.append(problem)
        self.result.too_few_classes.append(problem)

    def _two_classes(self, label: str, values: tuple[str, ...]) -> tuple[str, str]:
        positive = [name for name in values if is_positive(name, self.options, label)]
        negative = [name for name in values if name not in positive]
        unknown = [value for value in self.options.positive if folded_key(value.strip()) not in map(folded_key, values)]
        stray = f"--positive names {listed(unknown)}, but {quoted(label)} holds {listed(values)}"
        if unknown and any(summary.unnamed_labels for summary in self.summaries.values()):
            self.warnings.append(f"{stray}, and values that the sites' policies withheld. Check its spelling.")
        elif unknown:
            self._lacks_class(f"{stray}.")
        if len(positive) == len(negative) == len(self.options.positive) == 1:
            return negative[0], positive[0]
        self.notes.append(f"Class 1 stands for {listed(self.options.positive)} in {quoted(label)}, and 0 for the rest.")
        return "0", "1"


def _hides_classes(summary: Summary) -> bool:
    counts = (summary.labels if summary.outcomes is None else summary.outcomes).values()
    return sum(filter(None, counts)) < summary.rows
