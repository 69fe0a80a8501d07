"""Agreeing the outcome's classes, and counting each site's rows of them.

A site names a value by listing it in its summary, and its policy may withhold a rare value or a count. Under the
setting `positive`, the listed values are the cases, and the others the controls.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from dsml_flower.families import family_named
from dsml_flower.support.notices import TOO_FEW_CLASSES, UNCOUNTED_CLASS, Notice, as_notices
from dsml_flower.support.text import listed, quoted, sites_named
from dsml_flower.tables.agreement.class_order import ordered_classes
from dsml_flower.tables.agreement.levels import LevelMerge, with_the_other_answer
from dsml_flower.tables.agreement.result import Agreement
from dsml_flower.tables.agreement.summary import Summary, is_positive
from dsml_flower.tables.checks.codings import Coding, split_classes
from dsml_flower.tables.checks.label_audit import controls_note, label_warnings
from dsml_flower.tables.limits import MAX_CLASSES
from dsml_flower.tables.names import (
    folded_key,
)
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.outcome import Outcome

_MAX_COMPARED_CLASSES = 3  # With more classes, it is usual for sites to hold different ones.
_ROWS_PER_CLASS_TO_DOUBT_ONE = 20  # In a smaller study, a class with a single row is no surprise.


@dataclass
class ClassMerge:
    """Agrees the classes of the `label`, and adds their counts and its doubts to `result`."""

    label: str
    summaries: Mapping[str, Summary]
    options: ColumnOptions
    levels: LevelMerge
    result: Agreement
    known: Outcome | None  # a saved model's outcome
    exact: bool  # The method gives estimates, as a regression does.
    to_be_counted: bool  # This is a draft from the names alone, and a masked total will count the rows.

    def agreed(self) -> tuple[str, ...]:
        """Return the names of the classes, in the model's order."""
        values = self._label_values()
        key = self.options.level_key(self.label)
        # `index` finds the class of each value that the sites count.
        index = {"0": 0, "1": 1}
        classes: tuple[str, ...]
        if self.options.positive:
            classes = self._two_classes(values)
            if self.known is not None:
                classes = self.known.names
        elif self.options.has_status:
            classes = ("0", "1")  # Each site has made sure of that.
        else:
            classes = values
            if self.known is not None:
                self._check_known(values, self.known.names)
                classes = self.known.names
            index = {key(name): position for position, name in enumerate(classes)}
        for site, summary in self.summaries.items():
            self.result.class_counts[site] = self._count_classes(summary, classes, index)
        self._judge_classes(classes)
        return classes

    def _label_values(self) -> tuple[str, ...]:
        """Return the label's values over all sites."""
        label = self.label
        codings = {
            site: Coding(summary.labels, summary.rows, summary.unnamed_labels)
            for site, summary in self.summaries.items()
        }
        values = self.levels.agreed(label, codings, MAX_CLASSES, _MAX_COMPARED_CLASSES)
        if not self.options.lists("distinct_levels", label):
            self.result.problems += as_notices(split_classes(label, self.summaries))
        self.result.warnings += label_warnings(self.summaries, values, self.options)
        # The second class may be too rare for any one site to name, so the draft makes room for it.
        if self.to_be_counted and self.known is None and len(values) < 2:
            values = self.options.levels_of(label) or with_the_other_answer(values or ("0",))
        # Unless they are declared, a classifier's classes are sorted, as scikit-learn expects.
        if family_named(self.options.family).is_ordered and self.known is None:
            values = ordered_classes(label, values, self.levels)
        elif self.options.formula or self.options.family:
            values = self.levels.as_declared(label, values)
        return values

    def _count_classes(
        self, summary: Summary, classes: tuple[str, ...], index: dict[str, int]
    ) -> dict[str, int | None]:
        """Return a site's number of rows of each class, or None where its policy withheld it."""
        key = self.options.level_key(self.label)
        by_value = summary.labels if summary.outcomes is None else summary.outcomes
        parts_by_class: dict[str, list[int | None]] = {}
        for value, count in by_value.items():
            if key(value) in index:
                parts_by_class.setdefault(classes[index[key(value)]], []).append(count)
        hides_some = sum(count or 0 for count in by_value.values()) < summary.rows
        counts: dict[str, int | None] = dict.fromkeys(classes, None if hides_some else 0)
        for name, parts in parts_by_class.items():
            counts[name] = _total(parts)
        return counts

    def _judge_classes(self, classes: tuple[str, ...]) -> None:
        """Report an outcome that has no event or only one class, withheld values, and a class of a single row."""
        result = self.result
        label = quoted(self.label)
        totals = {name: _total([counts[name] for counts in result.class_counts.values()]) for name in classes}
        hiding = [site for site, summary in self.summaries.items() if summary.unnamed_labels]
        where = "some sites" if self.to_be_counted else sites_named(hiding)
        withheld = f"The policy (min-group-rows) withheld rare values of {label} at {where}."
        if self.options.has_status:
            if totals[classes[1]] == 0:
                self._lacks_class(f"Column {label} has no event at {sites_named(self.summaries)}.")
        elif sum(total != 0 for total in totals.values()) < 2:
            self._lacks_class(
                f"Column {label} has fewer than two classes over {sites_named(self.summaries)}, so there is "
                f"nothing to tell apart. {self._remedy_for_one_class(bool(hiding), withheld)}"
            )
        elif hiding and not (self.options.positive or self.exact):
            warning = f"{withheld} If no site named one, its rows were left out, and it is never predicted."
            named_sites = [] if self.to_be_counted else hiding
            result.warnings.append(Notice.about(named_sites, warning, code=UNCOUNTED_CLASS))
        lone = [name for name, total in totals.items() if total == 1]
        n_rows = sum(summary.rows for summary in self.summaries.values())
        if lone and n_rows >= _ROWS_PER_CLASS_TO_DOUBT_ONE * len(classes):
            result.warnings.append(
                Notice.general(f"Only one row in all has the class {listed(lone)}. Is it a slip of the pen?")
            )

    def _remedy_for_one_class(self, some_are_withheld: bool, withheld: str) -> str:
        """Say what to do about an outcome with one class. `withheld` is the sentence on what the policies withheld."""
        if self.to_be_counted:  # The words must be the same for no row of another class as for a few.
            return "No site names a class that few of its patients have. Name it with ⟦positive⟧ or ⟦levels⟧."
        if not some_are_withheld:
            return "Check ⟦label⟧ and ⟦positive⟧, or add a site that holds another class."
        if self.exact:
            return f"{withheld} With min-sites-in-total = 3 at three sites or more, only their total would count."
        return f"{withheld} Name the outcome with ⟦positive⟧."

    def _check_known(self, values: tuple[str, ...], known: tuple[str, ...]) -> None:
        """Report the label's values that a saved model does not know."""
        key = self.options.level_key(self.label)
        unknown = [name for name in values if key(name) not in map(key, known)]
        if unknown:
            self.result.add_problem(
                f"Column {quoted(self.label)} holds {listed(unknown)}, and the model knows only {listed(known)}. "
                "Code them as the model does (⟦recode=COL:OLD=NEW⟧), or leave those rows out (⟦missing=COL=V⟧)."
            )

    def _lacks_class(self, problem: str) -> None:
        """Report an absent class, unless a saved model is being scored, which needs none in particular."""
        if self.known is None:
            self.result.add_problem(problem, code=TOO_FEW_CLASSES)

    def _two_classes(self, values: tuple[str, ...]) -> tuple[str, str]:
        """Return the names of the controls' class and the cases', under `positive`."""
        options = self.options
        positive = [name for name in values if is_positive(name, options, self.label)]
        negative = [name for name in values if name not in positive]
        self._check_positive(values, has_cases=bool(positive))
        cases = listed(options.positive)
        if len(positive) == len(negative) == len(options.positive) == 1:
            classes = (negative[0], positive[0])
            note = f"The cases are {cases} in {quoted(self.label)}."
        else:
            classes = ("0", "1")
            rest = listed(options.negative) or "the rest"
            note = f"Class 1 stands for {cases} in {quoted(self.label)}, and 0 for {rest}."
        if not options.has_status:  # A survival report names the event and the censored values itself.
            self.result.notes.append(self._controls_note(negative).opened_by(f"{note} "))
        return classes

    def _check_positive(self, values: tuple[str, ...], has_cases: bool) -> None:
        """Report the values of `positive` that no site has named."""
        held = set(map(folded_key, values))
        absent = [value for value in self.options.positive if folded_key(value.strip()) not in held]
        if not absent:
            return
        mismatch = f"⟦positive⟧ names {listed(absent)}, but {quoted(self.label)} holds {listed(values)}"
        is_in_doubt = self.to_be_counted and self.known is None and not has_cases
        if is_in_doubt or any(summary.unnamed_labels for summary in self.summaries.values()):
            warning = f"{mismatch}, and values that the sites' policies withheld. Check its spelling."
            code = UNCOUNTED_CLASS if len(self.options.positive) == 1 else ""
            self.result.warnings.append(Notice.general(warning, code=code))
        elif self.known is not None and not has_cases:
            self.result.warnings.append(
                Notice.general(f"{mismatch}, so no row is a case. If they are coded differently here, give ⟦positive⟧.")
            )
        else:
            self._lacks_class(f"{mismatch}.")

    def _controls_note(self, negative: list[str]) -> Notice:
        """Return the note that says which of the label's values are the controls."""
        if not self.to_be_counted:
            return controls_note(self.summaries, self.options)
        # It must not say which site has a few of some value.
        controls = [listed(negative)] if negative else []
        if not self.options.negative:
            controls.append("any value too rare for a site to name")
        return Notice.general(f"The controls are {', and '.join(controls) or listed(self.options.negative)}.")


def _total(counts: list[int | None]) -> int | None:
    """Return the sum of the counts, or None if any was withheld."""
    return None if None in counts else sum(count or 0 for count in counts)
