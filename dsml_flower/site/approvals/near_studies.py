"""A site's record of the studies that came near an earlier one. No ordinary approval covers those."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from dsml_flower.support.files import write_atomically
from dsml_flower.support.serialisation.records import read_record, record_bytes


@dataclass(frozen=True)
class _NearStudy:
    earlier_runs: tuple[str, ...]


class NearStudies:
    """A study is known by its digest."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def earlier_runs(self, study: str) -> tuple[str, ...] | None:
        """Return the runs that this site refused the study for, or None if it is not known to be near any."""
        try:
            return read_record(_NearStudy, self.folder / f"{study}.json", "the record of a near study").earlier_runs
        except FileNotFoundError:
            return None

    def note(self, study: str, earlier_runs: Iterable[str]) -> None:
        """Record that a study is near. Only the site's own refusal may name runs, as a yes lifts the rule for them."""
        known = self.earlier_runs(study) or ()
        record = _NearStudy(tuple(sorted({*known, *earlier_runs})))
        write_atomically({self.folder / f"{study}.json": record_bytes(record)})
