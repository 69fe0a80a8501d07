"""What a plan needs of the engine that runs it."""

from collections.abc import Callable, Sequence
from typing import Protocol

from dsml_flower.analyses.plan.entries import Entry
from dsml_flower.study.results import Results
from dsml_flower.support.errors import InputError, RunError

Ending = Results | InputError | RunError
Finished = Callable[[Entry, Ending], None]  # It saves the results, so that a fit's model can then be loaded.


class Engine(Protocol):
    def check(self, entries: Sequence[Entry]) -> dict[str, str]:
        """Return what would stop each analysis that cannot run, by its name. Ask no site, and write nothing."""
        ...

    def what_is_unchecked(self, entries: Sequence[Entry]) -> list[str]:
        """Return a sentence on each thing that `check` cannot know."""
        ...

    def data_digest(self) -> str:
        """Return a text that changes with the sites' data, or nothing if the data is out of reach."""
        ...

    def run(self, entries: Sequence[Entry], finished: Finished) -> int:
        """Run the analyses in shared trips, and return the number of those. One that fails does not stop the others."""
        ...
