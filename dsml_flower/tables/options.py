"""What a file cannot say about itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dsml_flower.errors import InputError
from dsml_flower.tables.names import column_key, folded_key, tidy

USUAL_MISSING = frozenset({"", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "NULL", "null", "Null"})
SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "bar": "|"}
DECIMAL_MARKS = {"point": ".", "comma": ","}


@dataclass(frozen=True, kw_only=True)
class FileFormat:
    """How one file is laid out. Only the file's owner sets this: a header line chosen from afar would name cells."""

    encoding: str | None = None
    sheet: str | None = None
    separator: str | None = None
    decimal: str | None = None
    header_line: int | None = None
    no_header: bool = False

    def __post_init__(self) -> None:
        for option, choices in (("separator", SEPARATORS), ("decimal", DECIMAL_MARKS)):
            value = getattr(self, option)
            if value is not None and value not in (*choices, *choices.values()):
                raise InputError(f"--{option} takes one of: {', '.join(choices)}.")
            object.__setattr__(self, option, choices.get(value, value))
        if self.header_line is not None and self.header_line < 1:
            raise InputError("--header-line counts lines from 1.")


@dataclass(frozen=True, kw_only=True)
class ColumnOptions:
    """What the columns mean. It is the same at every site, and travels with the study."""

    label: str | None = None
    positive: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    not_missing: tuple[str, ...] = ()
    merge_levels: tuple[str, ...] = ()
    distinct_levels: tuple[str, ...] = ()
    complete_cases: bool = False
    site_missing: tuple[str, ...] = ()  # added by a site for its own file, and beyond the reach of `not_missing`

    def lists(self, option: str, column: str) -> bool:
        return column_key(column) in map(column_key, getattr(self, option))

    def level_key(self, column: str) -> Callable[[str], str]:
        """What two values of this column must share to be one level."""
        return str if self.lists("distinct_levels", column) else folded_key

    def missing_in(self, column: str) -> frozenset[str]:
        """The spellings that stand for a missing value in this column."""
        real = _values_for(column, self.not_missing) - {""}
        return ((USUAL_MISSING | _values_for(column, self.missing)) - real) | _values_for(column, self.site_missing)

    def named_columns(self) -> list[str]:
        scoped = [_split_scope(entry)[0] for entry in (*self.missing, *self.not_missing)]
        plain = (*self.drop, *self.categorical, *self.numeric, *self.merge_levels, *self.distinct_levels)
        return list(dict.fromkeys([*plain, *filter(None, scoped)]))


@dataclass(frozen=True)
class Guard:
    """A site reads its file for somebody else's study. That study's label may not help to find the header, or a
    label that equals a cell would turn its row into column names."""

    own_columns: Sequence[str] = ()  # which the site's settings name, so the file must have them
    admit: Callable[[Sequence[str]], None] = lambda names: None  # before typing, whose errors tell of the cells


def _split_scope(entry: str) -> tuple[str, str]:
    column, equals, value = entry.partition("=")
    return (column, value) if equals and column.strip("<>!") else ("", entry)  # `<=5` is a value


def _values_for(column: str, entries: tuple[str, ...]) -> set[str]:
    scoped = map(_split_scope, entries)
    return {tidy(value) for scope, value in scoped if not scope or column_key(scope) == column_key(column)}
