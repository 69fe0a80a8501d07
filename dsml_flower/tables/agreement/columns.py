"""From the sites' summaries to one schema, naming every disagreement on the way."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from dsml_flower.families import family_named
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import listed, nearest, printable, quoted, sites_named
from dsml_flower.tables.agreement.conditions import condition_problems
from dsml_flower.tables.agreement.levels import LevelMerge, with_the_other_answer
from dsml_flower.tables.agreement.summary import MAX_CODES, ColumnSummary, Summary, is_positive
from dsml_flower.tables.checks.codings import Coding, split_classes, twin_warnings
from dsml_flower.tables.checks.findings import site_warnings
from dsml_flower.tables.checks.label_audit import controls_note, label_warnings
from dsml_flower.tables.checks.survival_status import status_doubts
from dsml_flower.tables.checks.units import unit_warnings
from dsml_flower.tables.design import ROUNDING_NOISE, Design, Feature
from dsml_flower.tables.limits import MAX_CLASSES, MAX_ENCODED_COLUMNS, MAX_LEVELS
from dsml_flower.tables.names import (
    column_key,
    folded_key,
    in_natural_order,
    natural_order,
)
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.outcome import Classes, Numbers, Outcome
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.typing.recodes import parse_recodes
from dsml_flower.tables.typing.recodes_by_code import agreed_by_label

_LARGE_MATRIX = 2**27  # cells, which take a gigabyte
_MOST_OUTCOMES = 3  # with more classes, it is usual for sites to hold different ones


@dataclass
class Agreement:
    schema: Schema | None = None  # only where there is no problem
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unmatched: list[str] = field(default_factory=list)  # the warnings that one more site could settle
    uncounted: list[str] = field(default_factory=list)  # the warnings that a total of the classes could settle
    advice: list[str] = field(default_factory=list)  # warnings that are not about the data
    too_few_classes: list[str] = field(default_factory=list)  # the problems that one more site could settle
    class_counts: dict[str, dict[str, int | None]] = field(default_factory=dict)  # by site; None is withheld

    def settled(self) -> Schema:
        if self.schema is None:
            raise InputError.joined([InputError(problem) for problem in self.problems])
        return self.schema


def agree(
    summaries: Mapping[str, Summary],
    options: ColumnOptions,
    known: Outcome | None = None,
    *,
    exact: bool = False,
    to_be_counted: bool = False,
) -> Agreement:
    """A saved model's outcome is `known`, and the sites that score it need not hold each of its classes.

    A regression's schema is `exact`. A draft whose levels are `to_be_counted` over all sites may hold some in doubt.
    """
    return _Merge(in_natural_order(summaries), options, known, exact, to_be_counted).conclude()


class _Merge:
    def __init__(
        self,
        summaries: dict[str, Summary],
        options: ColumnOptions,
        known: Outcome | None,
        exact: bool,
        to_be_counted: bool,
    ) -> None:
        self.summaries, self.options, self.known = summaries, options, known
        self.exact, self.to_be_counted = exact, to_be_counted
        self.rows = sum(summary.rows for summary in summaries.values())
        self.result = Agreement()
        self.problems, self.notes, self.warnings = self.result.problems, self.result.notes, self.result.warnings
        self.total = self.total_squares = 0.0  # over all cells of the pooled matrix
        self.levels = LevelMerge(summaries, options, self.problems, self.notes, self.warnings)
        self.one_file = all(summary.origin.dealt for summary in summaries.values())

    def conclude(self) -> Agreement:
        order = self._name_array_columns()
        by_key: dict[str, dict[str, ColumnSummary]] = {}
        for site, summary in self.summaries.items():
            for column in summary.columns:
                by_key.setdefault(column_key(column.name), {})[site] = column
        self._check_options(by_key)
        self.warnings += site_warnings({site: summary.findings for site, summary in self.summaries.items()})
        if not self.one_file:
            self.warnings += twin_warnings(self.summaries)
            conditions = {site: summary.origin.condition for site, summary in self.summaries.items()}
            self.problems += condition_problems(conditions, self.options)
        origins = {site: summary.origin for site, summary in self.summaries.items()}
        by_label, problems = agreed_by_label(parse_recodes(self.options.recode), origins)
        self.problems += problems
        features = [self._feature(by_key[key]) for key in sorted(by_key, key=natural_order)]
        columns = tuple(feature for feature in features if feature is not None)
        label = next(iter(self.summaries.values())).origin.label
        if self.options.has_classes and not any(one.labels or one.unnamed_labels for one in self.summaries.values()):
            return self.result  # `check` without a label
        outcome = self._outcome(label)
        self._check_follow_up()
        cells = self.rows * (width := sum(column.width for column in columns))
        if width > MAX_ENCODED_COLUMNS:
            widest = max(columns, key=lambda column: column.width).name
            self.problems.append(
                f"The categories make {width:,} columns, and the limit is {MAX_ENCODED_COLUMNS:,}. "
                f"Leave out the widest, {quoted(widest)}, with ⟦drop⟧."
            )
        if not columns and not self.problems:
            self.problems.append("No column has values that the sites can use. Check ⟦missing⟧ and ⟦drop⟧.")
        if not self.problems:
            variance = self.total_squares / cells - (self.total / cells) ** 2
            design = Design(
                features=columns,
                order=order,
                variance=variance if variance > 1e-12 else 1.0,
                distinct_levels=self.options.distinct_levels,
                merge_levels=self.options.merge_levels,
                level_codes=self.levels.level_codes,
            )
            self.result.schema = Schema(
                outcome=outcome, design=design, options=self.options, recodes_by_label=tuple(by_label), exact=self.exact
            )
            largest = max(summary.rows for summary in self.summaries.values())
            if cells > _LARGE_MATRIX and width > 10 * len(columns):
                self.result.advice.append(f"This may run out of memory: {design.size_in_words(largest)}")
        return self.result

    def _outcome(self, label: str) -> Outcome:
        if self.options.has_classes:
            as_text = all(summary.origin.text_labels for summary in self.summaries.values())
            outcome = Classes(column=label, names=self._classes(label), as_text=as_text)
            return replace(outcome, kind="survival") if self.options.has_status else outcome
        self.result.class_counts = {site: {} for site in self.summaries}
        if self.options.describing:
            return Numbers(kind="none", column=self.options.label or "")
        kind = family_named(self.options.family).outcome_kind
        assert kind == "measurement" or kind == "count"
        return Numbers(kind=kind, column=label)

    def _check_follow_up(self) -> None:
        doubts = status_doubts(self.summaries, self.options)
        self.problems += [*doubts.problems, *doubts.none_censored]
        self.result.too_few_classes += doubts.none_censored
        self.warnings += doubts.warnings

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
        origins = [summary.origin for summary in self.summaries.values()]
        for flag, column in self.options.valued_settings().items():
            having = [origin for origin in origins if column not in origin.absent_columns]
            if having and all(flag in origin.unmatched for origin in having):
                hint = " Commas do not make a list here: give each value by itself." * (
                    "," in flag and flag.startswith(("⟦missing", "⟦not_missing"))
                )
                self.result.unmatched.append(f"{printable(flag)} matched no cell.{hint}")
        self.warnings += self.result.unmatched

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
                "everywhere, or leave it out with ⟦drop⟧."
            )
        if numeric and text:
            self.problems.append(
                f"{about} is numeric at {sites_named(numeric)} but text at {sites_named(text)}. Code it the same "
                "way everywhere (⟦recode⟧), declare the text with ⟦missing⟧, or use ⟦categorical⟧."
            )
            return None
        feature = self._number(name, numeric) if numeric else self._category(name, text, by_site)
        if feature is None and self.exact and any(column.withheld for column in by_site.values()):
            remedy = (
                "Leave it out" if numeric else f"List its values, as in ⟦levels={printable(name)}=V,V⟧, or leave it out"
            )
            self.problems.append(
                f"{about} has too few values at each site for its policy (min-group-rows) to tell any. {remedy} "
                "(⟦drop⟧, ⟦formula⟧)."
            )
        elif feature is None:
            self.notes.append(f"{about} was left out: no site has enough values of it.")
        elif empty and not self.options.describing:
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
        scale = 0.0 if _is_constant(parts) else math.sqrt(squares / self.rows)
        self.total_squares += self.rows * (scale > 0)
        codings = {s: Coding(c.codes, c.present, c.rare_codes) for s, c in by_site.items() if c.codes is not None}
        if not self.one_file:
            is_yes_or_no = len(codings) == len(by_site) and all(set(c.counts) <= {"0", "1"} for c in codings.values())
            units = [] if is_yes_or_no else unit_warnings(name, by_site, self.options.is_duration(name))
            self.warnings += self.levels.overlaps(name, codings) or units
        known = len(codings) == len(by_site) and not any(coding.incomplete for coding in codings.values())
        codes = sorted({int(code) for coding in codings.values() for code in coding.counts}) if known else []
        if all(column.zero_or_one for column in by_site.values()):  # also where a policy withheld a rare one
            codes = [0, 1]
        return Feature(name=name, mean=base + offset, scale=scale or 1.0, constant=not scale, codes=tuple(codes))

    def _category(self, name: str, text: dict[str, ColumnSummary], by_site: dict[str, ColumnSummary]) -> Feature | None:
        codings = {site: Coding(column.levels or {}, column.present, column.withheld) for site, column in text.items()}
        levels = self.levels.agreed(name, codings, MAX_LEVELS, MAX_CODES)
        has_unnamed = any(column.withheld for column in text.values())
        if self.to_be_counted and has_unnamed and not self.options.levels_of(name):
            levels = with_the_other_answer(levels)
        if not levels:
            return None
        levels = self.levels.as_declared(name, levels)
        self.total += self.rows
        self.total_squares += self.rows
        return Feature(
            name=name,
            levels=levels,
            other_level=has_unnamed,
            missing_level=any(column.present < self.summaries[site].rows for site, column in by_site.items()),
        )

    def _classes(self, label: str) -> tuple[str, ...]:
        codings = {site: Coding(one.labels, one.rows, one.unnamed_labels) for site, one in self.summaries.items()}
        classes = self.levels.agreed(label, codings, MAX_CLASSES, _MOST_OUTCOMES)
        if not self.options.lists("distinct_levels", label):
            self.problems += split_classes(label, self.summaries)
        self.warnings += label_warnings(self.summaries, classes, self.options)
        if self.to_be_counted and self.known is None and len(classes) < 2:
            classes = self.options.levels_of(label) or with_the_other_answer(classes or ("0",))
        # Unless they are declared, a classifier's are sorted, as scikit-learn expects.
        if self.options.formula or self.options.family:
            classes = self.levels.as_declared(label, classes)
        key = self.options.level_key(label)
        index = {key(name): at for at, name in enumerate(classes)}
        if self.options.positive:
            classes, index = self._two_classes(label, classes), {"0": 0, "1": 1}
            classes = classes if self.known is None else self.known.names
        elif self.known is not None and not self.options.has_status:
            self._check_known(label, classes, self.known.names)
            classes, index = self.known.names, {key(name): at for at, name in enumerate(self.known.names)}
        elif self.options.has_status:  # each site has made sure of that
            classes, index = ("0", "1"), {"0": 0, "1": 1}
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
        where = "some sites" if self.to_be_counted else sites_named(hiding)
        unnamed = f"The policy (min-group-rows) withheld rare values of {quoted(label)} at {where}."
        if self.options.has_status:
            if not any(count != 0 for count in by_class[classes[1]]):
                self._lacks_class(f"Column {quoted(label)} has no event at {sites_named(self.summaries)}.")
        elif sum(any(count != 0 for count in counts) for counts in by_class.values()) < 2:
            remedy = "Check ⟦label⟧ and ⟦positive⟧, or add a site that holds another class."
            if self.to_be_counted:  # the same words for none of another class as for a few
                remedy = "No site names a class that few of its patients have. Name it with ⟦positive⟧ or ⟦levels⟧."
            elif hiding and self.exact:
                remedy = f"{unnamed} With min-sites-in-total = 3 at three sites or more, only their total would count."
            elif hiding:
                remedy = f"{unnamed} Name the outcome with ⟦positive⟧."
            self._lacks_class(
                f"Column {quoted(label)} has fewer than two classes over {sites_named(self.summaries)}, so there is "
                f"nothing to tell apart. {remedy}"
            )
        elif hiding and not (self.options.positive or self.exact):
            self.warnings.append(f"{unnamed} If no site named one, its rows were left out, and it is never predicted.")
            self.result.uncounted.append(self.warnings[-1])
        lone = [name for name, counts in by_class.items() if None not in counts and sum(filter(None, counts)) == 1]
        if lone and self.rows >= 20 * len(classes):
            self.warnings.append(f"Only one row in all has the class {listed(lone)}. Is it a slip of the pen?")

    def _check_known(self, label: str, held: tuple[str, ...], known: tuple[str, ...]) -> None:
        key = self.options.level_key(label)
        if strangers := [name for name in held if key(name) not in map(key, known)]:
            self.problems.append(
                f"Column {quoted(label)} holds {listed(strangers)}, and the model knows only {listed(known)}. "
                "Code them as the model does (⟦recode=COL:OLD=NEW⟧), or leave those rows out (⟦missing=COL=V⟧)."
            )

    def _lacks_class(self, problem: str) -> None:
        if self.known is not None:
            return
        self.problems.append(problem)
        self.result.too_few_classes.append(problem)

    def _two_classes(self, label: str, values: tuple[str, ...]) -> tuple[str, str]:
        positive = [name for name in values if is_positive(name, self.options, label)]
        negative = [name for name in values if name not in positive]
        unknown = [value for value in self.options.positive if folded_key(value.strip()) not in map(folded_key, values)]
        stray = f"⟦positive⟧ names {listed(unknown)}, but {quoted(label)} holds {listed(values)}"
        is_in_doubt = self.to_be_counted and self.known is None and not positive
        if unknown and (is_in_doubt or any(summary.unnamed_labels for summary in self.summaries.values())):
            self.warnings.append(f"{stray}, and values that the sites' policies withheld. Check its spelling.")
            self.result.uncounted += self.warnings[-1:] * (len(self.options.positive) == 1)
        elif unknown and self.known is not None and not positive:
            self.warnings.append(f"{stray}, so no row is a case. If they are coded differently here, give ⟦positive⟧.")
        elif unknown:
            self._lacks_class(f"{stray}.")
        controls, cases = controls_note(self.summaries, self.options), listed(self.options.positive)
        if self.to_be_counted:  # it must not say which site has a few of some value
            named = [listed(negative)] if negative else []
            unnamed = ["any value too rare for a site to name"] if not self.options.negative else []
            controls = f"The controls are {', and '.join([*named, *unnamed]) or listed(self.options.negative)}."
        if len(positive) == len(negative) == len(self.options.positive) == 1:
            classes, note = (negative[0], positive[0]), f"The cases are {cases} in {quoted(label)}."
        else:
            rest = listed(self.options.negative) or "the rest"
            classes, note = ("0", "1"), f"Class 1 stands for {cases} in {quoted(label)}, and 0 for {rest}."
        if not self.options.has_status:  # whose report names the event and the censored values
            self.notes.append(f"{note} {controls}")
        return classes


def _is_constant(parts: list[tuple[int, float, float]]) -> bool:
    """One value at each site, and the same at all but for how it was stored."""
    means = [mean for _, mean, _ in parts]
    noise = 0 if all(mean % 1 == 0 for mean in means) else ROUNDING_NOISE / 2 * abs(means[0])
    return max(means) - min(means) <= noise and not any(squares for _, _, squares in parts)


def _hides_classes(summary: Summary) -> bool:
    counts = (summary.labels if summary.outcomes is None else summary.outcomes).values()
    return sum(filter(None, counts)) < summary.rows
