"""The names of the sites' columns, as approved studies have told them to the coordinator.

A site tells nothing of its table before its operator says yes, and then only of the columns that the study reads. So
a name is known to be wrong only after a study that read them all, and only for the export of that day.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date

from dsml_flower.engines.consortium.register import Register
from dsml_flower.protocol.messages import Header
from dsml_flower.support.errors import InputError
from dsml_flower.support.files import write_atomically
from dsml_flower.support.serialisation.records import read_record, record_bytes
from dsml_flower.support.text import nearest, quoted, sites_named
from dsml_flower.tables.agreement.summary import Summary
from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import ColumnOptions

FILE_NAME = "columns.json"
_SITE = "site"  # In a formula or a condition, this need not be a column.


@dataclass(frozen=True, kw_only=True)
class _Columns:
    """What is known of one table at one site."""

    names: tuple[str, ...] = ()
    all_read_on: date | None = None  # the day of the last study that read every column


@dataclass(frozen=True, kw_only=True)
class _Stored:
    tables: dict[str, dict[str, _Columns]] = field(default_factory=dict)  # by table, then by the site's fingerprint


class KnownColumns:
    def __init__(self, register: Register) -> None:
        self._path = register.folder / FILE_NAME

    def note(self, header: Header, summaries: Mapping[str, Summary]) -> None:
        """Keep the names that the sites have told in a study's first trip."""
        stored = self._read()
        by_fingerprint = stored.tables.setdefault(header.proposal.table or "", {})
        for site, fingerprint in header.proposal.fellows:
            summary = summaries.get(site)
            if summary is None or not summary.columns or summary.origin.positional:
                continue
            names = _names_in(summary, header.options)
            if _reads_every_column(header.options):
                by_fingerprint[fingerprint] = _Columns(names=_each_once(names), all_read_on=date.today())
            else:
                known = by_fingerprint.get(fingerprint, _Columns())
                by_fingerprint[fingerprint] = _Columns(
                    names=_each_once([*known.names, *names]), all_read_on=known.all_read_on
                )
        write_atomically({self._path: record_bytes(stored)})

    def require(self, header: Header) -> None:
        """Raise if the study needs a column that was not among all those of a site."""
        options = header.options
        by_fingerprint = self._read().tables.get(header.proposal.table or "", {})
        by_site = {site: by_fingerprint.get(fingerprint, _Columns()) for site, fingerprint in header.proposal.fellows}
        may_be_lacking = set(map(column_key, options.may_be_lacking()))
        for name in _named_by(options):
            days = {site: known.all_read_on for site, known in by_site.items() if _lacks(known, name)}
            if not days or (column_key(name) in may_be_lacking and len(days) < len(by_site)):
                continue
            hint = nearest(name, {other for site in days for other in by_site[site].names})
            raise InputError(
                f"there was no column {quoted(name)} at {sites_named(days)} on {max(filter(None, days.values()))}, "
                f"when a study read every column.{hint} If it has been added since, delete {self._path}."
            )

    def never_seen(self, studies: Iterable[ColumnOptions]) -> list[str]:
        """Return the studies' columns that no site has told of, or none if no site has told of any."""
        seen: set[str] = set()
        for by_fingerprint in self._read().tables.values():
            for known in by_fingerprint.values():
                seen.update(map(column_key, known.names))
        named = _each_once(name for options in studies for name in _named_by(options))
        return [name for name in named if seen and column_key(name) not in seen]

    def _read(self) -> _Stored:
        try:
            return read_record(_Stored, self._path, "a list of the sites' columns")
        except (FileNotFoundError, InputError):  # It only saves a request, and later studies write it anew.
            return _Stored()


def _reads_every_column(options: ColumnOptions) -> bool:
    """Return whether a study reads all that it does not drop. A dot can have exceptions, so it does not count."""
    return options.formula is None and not options.columns


def _names_in(summary: Summary, options: ColumnOptions) -> list[str]:
    """Return the columns that a site has, by what it read and by what it did not report as absent."""
    origin = summary.origin
    names = [*origin.read, *(column.name for column in summary.columns), *options.drop, options.label, options.group]
    absent = set(map(column_key, origin.absent_columns))
    return [name for name in names if name and column_key(name) not in absent]


def _named_by(options: ColumnOptions) -> list[str]:
    """Return the columns that a study's settings need. The patient's is left out, since no site lists it."""
    names = [options.label, *(name for _, name in options.used_columns())]
    return [name for name in names if name and column_key(name) != _SITE]


def _lacks(known: _Columns, name: str) -> bool:
    return known.all_read_on is not None and column_key(name) not in map(column_key, known.names)


def _each_once(names: Iterable[str]) -> tuple[str, ...]:
    return tuple({column_key(name): name for name in names}.values())
