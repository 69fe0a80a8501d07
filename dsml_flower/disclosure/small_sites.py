"""A site with no patient in a study looks like a site with a few, and no subtraction tells them apart.

Such a site is *small*. In a masked study each site first tells only a range for its patients, and the *roster* lists
those ranges. The *companions* are larger sites whose exact numbers are withheld with a small one's.
"""

from collections.abc import Mapping
from typing import NamedTuple

from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rule import Rule
from dsml_flower.support.errors import RunError
from dsml_flower.tables.table import LEFT_OUT, Table

_FEWEST_COMPANIONS = 2
_DOUBT = 10  # times min-group-rows: the least width of the range that the roster leaves for the companions' patients


class Bounds(NamedTuple):
    """What the roster of a masked study tells of a site's patients."""

    fewest: int
    most: int

    @property
    def are_exact(self) -> bool:
        return self.fewest == self.most


class FewLookLikeNone(Rule):
    setting = "min-group-rows"
    promise = "Nobody learns whether a site has no patient in a study, or fewer than this."

    def is_small(self, table: Table, policy: Policy) -> bool:
        return table.patients() < policy.min_group_rows

    def rough(self, count: int, policy: Policy) -> int:
        """Round the count down to one of 0, 5, 10, 20, 40 and so on, if min-group-rows is 5."""
        steps = count // policy.min_group_rows
        if steps == 0:
            return 0
        return policy.min_group_rows * 2 ** (steps.bit_length() - 1)

    def bounds(self, patients: int, policy: Policy) -> Bounds:
        """Return a rough range for a site's patients, since it does not yet know if their number is safe to tell."""
        fewest = self.rough(patients, policy)
        return Bounds(fewest, max(2 * fewest, policy.min_group_rows) - 1)

    def stands_aside(self, table: Table, policy: Policy) -> bool:
        """Whether a site that no total hides acts as if it had no patients, since the study leaves it only a few.

        That is to *stand aside*. A site whose whole file is too small refuses instead, which is the same for every
        study, and so tells nothing about this one's rows.
        """
        rows_in_file = table.n_rows + sum(getattr(table.origin, step) for step in LEFT_OUT)
        too_few = table.patients() < min(policy.min_group_rows, policy.min_rows)
        return too_few and (rows_in_file >= policy.min_rows or policy.min_rows == 1 or table.origin.of_a_cohort)

    def why_aside(self, min_group_rows: int) -> str:
        """Return the report's reason for a site that stood aside."""
        if min_group_rows == 1:
            return "no row of it is usable."
        return f"it has fewer than {min_group_rows} usable patients, or none (min-group-rows)."

    def sites_that_may_tell(self, roster: Mapping[str, Bounds], objections: int, policy: Policy) -> list[str]:
        """The sites whose exact numbers may be asked for, once a masked count of those that object is known.

        A small site objects. The total less all the others' numbers would be its own, so the smallest of those are
        withheld with it. If any other site objects, nobody knows which it is, and none is asked.
        """
        small = [site for site, bounds in roster.items() if bounds.fewest == 0 and not bounds.are_exact]
        if objections > len(small):
            return []
        others = sorted((site for site in roster if roster[site].fewest > 0), key=roster.__getitem__)
        companions = 0
        doubt = 0
        while small and others and (companions < _FEWEST_COMPANIONS or doubt < _DOUBT * policy.min_group_rows):
            companions += 1
            companion = others.pop(0)
            doubt += roster[companion].fewest  # A range ends at twice its start, so this is also its width.
        return others

    def all_are_small(self, min_group_rows: int) -> RunError:
        """Return the error for a study whose sites have named too little for the columns to be agreed."""
        return RunError(
            f"Every site has fewer than {min_group_rows} usable patients (min-group-rows), or none. Choose more rows "
            "(⟦where⟧), or leave out a column that has many gaps. If the sites are many, declare the levels of each "
            "category and of the outcome with ⟦levels⟧."
        )


FEW_LOOK_LIKE_NONE = FewLookLikeNone()
