"""A copy is the rows that one fit sees: the sites' own, or one imputation of them, with any weights derived from it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from dsml_flower.methods.regression.solving import Solved
from dsml_flower.protocol.sites import Federation

Result = TypeVar("Result")


class Copy(NamedTuple):
    """One copy, and the model of it."""

    sites: Federation  # Their header has the recipes of the copy. Their exchange ended with the job that fitted it.
    solved: Solved

    def reached_through(self, job: Federation) -> Federation:
        """Return the copy's sites, with their messages in the trips of a running job."""
        return self.sites.under(self.sites.schema, job.exchange)


def for_each_copy(
    sites: Federation, copies: Sequence[Copy], work: Callable[[Federation, Solved], Result]
) -> list[Result]:
    """Do the work on every copy in shared trips. It gets the copy's sites, under the schema of its solution."""

    def on_copy(copy: Copy, job: Federation) -> Result:
        return work(copy.reached_through(job).under(job.schema), copy.solved)

    return sites.together([(copy.solved.solution.terms.schema, partial(on_copy, copy)) for copy in copies])
