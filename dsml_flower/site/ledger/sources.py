"""Which table a study is charged to, and which export of it the study reads.

A table is known by its *marks*: its name, and the path of its file. Tables that share a mark share a budget, so it
survives a new name or a new path. It survives both at once too, since a table that the ledger has never seen takes over
the studies of any that has gone.
"""

import hashlib
import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from importlib.metadata import version
from typing import NamedTuple

Marks = frozenset[str]
_DIGITS_OF_A_PATH = 16


class Source(NamedTuple):
    """One of a site's tables, as its ledger knows it."""

    name: str
    marks: Marks
    others: Marks = frozenset()  # the marks of the site's other tables
    export: str | None = None  # changes with each export. Without it, no reply serves another run


ONLY_TABLE = Source("data", frozenset({"name:data"}))


def source_among(name: str, files: Mapping[str, str], settings: object) -> Source:
    """Return a table of a site.toml. `files` has every table's path, and `settings` say how this one is read."""
    marks_by_table = {table: _marks_of(table, files) for table in files}
    marks = linked(marks_by_table[name], marks_by_table.values())
    all_marks = frozenset[str]().union(*marks_by_table.values())
    return Source(name, marks, all_marks - marks, _export_of(files[name], settings))


def _marks_of(name: str, files: Mapping[str, str]) -> Marks:
    """Return a table's name, its path with and without links followed, and any other table's path to the same file."""
    paths = {os.path.abspath(files[name]), os.path.realpath(files[name])}
    for other in files.values():
        with suppress(OSError):
            if os.path.samefile(other, files[name]):
                paths.add(os.path.realpath(other))
    digests = [hashlib.sha256(os.fsencode(path)).hexdigest()[:_DIGITS_OF_A_PATH] for path in paths]
    return frozenset([f"name:{name}", *(f"file:{digest}" for digest in digests)])


def _export_of(file: str, settings: object) -> str | None:
    """Return the mark of an export. A mark of the file's bytes or size would tell that a patient was added."""
    try:
        modified = os.stat(file).st_mtime_ns
    except OSError:  # The reader names the cause.
        return None
    about = repr((os.path.realpath(file), modified, settings, version("dsml-flower")))
    return hashlib.sha256(about.encode(errors="backslashreplace")).hexdigest()


def linked(marks: Marks, groups: Collection[Marks]) -> Marks:
    """Return the marks with those of every group that shares one with them, directly or through other groups."""
    while True:
        wider = marks.union(*(group for group in groups if group & marks))
        if wider == marks:
            return marks
        marks = wider


def marks_to_charge(source: Source, charged: Iterable[Marks]) -> Marks:
    """Return the marks under which to charge a table, given those of every study so far."""
    groups = set(charged)
    if any(group & source.marks for group in groups):
        return source.marks
    of_other_tables = linked(source.others, groups)
    of_tables_gone = [group for group in groups if not group & of_other_tables]
    return source.marks.union(*of_tables_gone)
