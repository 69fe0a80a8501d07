"""The flow of rows: no step of it, and no count of missing values, stands for a few patients or for none.

The flow is the account of how a file's rows became the study's, as in a CONSORT diagram. A *step* is one reason to
leave rows out. `LEFT_OUT` names the steps, and an `Origin` has a count of rows under each name.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rule import Rule
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.table import LEFT_OUT, Origin


class Count(NamedTuple):
    """A number of rows or cells. If a part of it was withheld, it is the sum of the other parts."""

    known: int
    is_exact: bool = True


class NoSmallSteps(Rule):
    setting = "min-group-rows"
    promise = "The flow of rows shows the same for a step that left out no patient, or fewer than this."

    def withheld(self, origin: Origin, options: ColumnOptions, policy: Policy) -> Origin:
        """Return the flow of one site's rows, or of the total, with each small step 0 and in `withheld_steps`."""
        origin_without_patients = replace(origin, patients_left_out={})
        if policy.min_group_rows == 1:
            return origin_without_patients
        possible = _possible_steps(options)
        small = [
            step
            for step in LEFT_OUT
            if (step in possible or getattr(origin, step)) and origin.patients_at(step) < policy.min_group_rows
        ]
        zeros: dict[str, Any] = dict.fromkeys(small, 0)
        return replace(
            origin_without_patients,
            withheld_steps=tuple(dict.fromkeys([*origin.withheld_steps, *small])),
            fewer_than=max(origin.fewer_than, policy.min_group_rows),
            **zeros,
        )

    def count(self, rows: int, policy: Policy) -> Count:
        """Return what may be told of a further step, of which only the total is known."""
        if rows < policy.min_group_rows and policy.min_group_rows > 1:
            return Count(0, is_exact=False)
        return Count(rows)

    def gaps(self, by_column: Iterable[int], policy: Policy) -> Count:
        """Return what may be told of all missing values. One patient may lack many, so each column is judged alone."""
        return added([self.count(gaps, policy) for gaps in by_column])


def added(counts: Sequence[Count]) -> Count:
    """Add the counts. A total is exact only if all its parts are, or it would give the others back by subtraction."""
    return Count(sum(count.known for count in counts), all(count.is_exact for count in counts))


def step_over(origins: Iterable[Origin], *steps: str) -> Count:
    """Return the rows that these steps left out, over all the sites."""
    return added(
        [Count(getattr(origin, step), step not in origin.withheld_steps) for origin in origins for step in steps]
    )


def _possible_steps(options: ColumnOptions) -> set[str]:
    """Return the steps that could leave out a row under these options. Any other step's 0 says nothing."""
    computes = any(variable.source.op != "column" for variable in options.variables().values())
    needs_values = bool(options.required_roles() or options.needed_for_the_score())
    is_possible = {
        "outside_rows": options.where is not None,
        "unlabelled_rows": not options.describing,
        "unlisted_rows": bool(options.negative) and not options.describing,
        "incomplete_rows": options.complete_cases or computes or needs_values,
        "weightless_rows": options.weights is not None,
    }
    if options.required:  # A row without an outcome then counts as incomplete.
        is_possible |= {"unlabelled_rows": False, "incomplete_rows": True}
    return {step for step in LEFT_OUT if is_possible[step]}


NO_SMALL_STEPS = NoSmallSteps()
