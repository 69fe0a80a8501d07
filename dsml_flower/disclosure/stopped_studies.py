"""What is remembered of a study that was stopped before its result could be read.

Whatever the site has sent stays remembered. It has sent the totals of the columns, so the study's rows, its held-back
parts and its columns' values stay for good. Its levels and classes are forgotten if no sum over them was sent.
Otherwise a study that merges a rare level would differ by a few patients from the one that was stopped for that level,
and would be refused too.

No message says that a study was stopped. Each site knows how far it has answered, and a masked total can be read only
if every site has sent its true part.
"""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import ColumnOptions

# How far a site has answered a study:
# columns:  the site has sent no true part of any total for the result
# in doubt: it has, but only behind the verdict on leverage, at which another site may have sent noise
# answered: the result may have been read
# stopped:  it cannot have been, and the site answers that study no further
Progress = Literal["columns", "in doubt", "answered", "stopped"]
UNSETTLED = ("columns", "in doubt")


def settled(progress: Progress, some_site_held_back: bool) -> Progress:
    """Return a study's final progress, which is decided when the next study is remembered.

    `some_site_held_back` says that a site did not send its true part, so that no total can have been read.
    """
    if progress not in UNSETTLED:
        return progress
    return "stopped" if some_site_held_back or progress == "columns" else "answered"


class Coding(NamedTuple):
    """How a study reads a column."""

    codes: str  # a digest of the values that it recodes or takes for missing
    terms: tuple[str, ...]  # what it computes from that column alone


def codings_of(columns: Iterable[str], options: ColumnOptions) -> dict[str, Coding]:
    """Return how the study codes each of these columns.

    A column has none if a term computes with it and another, since a recode would then tell the other's value.
    """
    expressions = [variable.source for variable in options.variables().values()]
    codings = {}
    for key in sorted(set(map(column_key, columns))):
        used_in = [expression for expression in expressions if key in map(column_key, expression.columns())]
        if any(len(set(expression.columns())) > 1 for expression in used_in):
            continue
        recodes = [recode for recode in options.recodes() if column_key(recode.column) == key]
        codes = repr((recodes, sorted(options.missing_in(key)))).encode(errors="backslashreplace")
        codings[key] = Coding(hashlib.sha256(codes).hexdigest()[:16], tuple(map(str, used_in)))
    return codings


def recoded_columns(stopped: Mapping[str, Coding], later: Mapping[str, Coding]) -> set[str]:
    """Return the columns that a later study of the same rows has recoded. These may differ for a few patients.

    The difference of their totals tells only how many patients have a value that the analyst has named.
    """
    recoded = set()
    for column in stopped.keys() & later.keys():
        before = stopped[column]
        now = later[column]
        if now.codes != before.codes and set(now.terms) <= set(before.terms):
            recoded.add(column)
    return recoded
