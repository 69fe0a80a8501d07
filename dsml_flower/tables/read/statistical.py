"""The files of SPSS, Stata and SAS."""

import codecs
import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pandas as pd

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import quoted
from dsml_flower.tables.limits import check_size
from dsml_flower.tables.read.decoding import check_packing
from dsml_flower.tables.read.frames import column_fault, wanted_as_text
from dsml_flower.tables.read.raw import RawTable, ReadRequest
from dsml_flower.tables.read.value_labels import apply_labels
from dsml_flower.tables.typing.columns import spelling

PACKAGES = {"sav": "SPSS", "por": "SPSS", "dta": "Stata", "sas7bdat": "SAS", "xport": "SAS"}
_BATCH_COLUMNS = 200  # Where a file does not count its rows, pyreadstat sets 100,000 aside for each column.
_TRANSPORT_RECORD_BYTES = 80
_TRANSPORT_BLOCK_BYTES = _TRANSPORT_RECORD_BYTES * 2**14
_SECONDS_PER_DAY = 86_400
_MAX_SECONDS = 1e12


class _DateFormat(NamedTuple):
    """A family of display formats that show a number as a date."""

    pattern: str
    epoch: str
    seconds_per_unit: float


def _sas_format(names: str) -> str:
    """Return a pattern for these SAS formats, which may be followed by a width and decimals."""
    return rf"(?:{names})\d*\.?\d*$"


# A date is a number with a display format. pyreadstat knows only the commonest, and fails on a day out of range.
_DATE_FORMATS = {
    "SPSS": [_DateFormat(r"[AEJS]?DATE|YMDHMS|QYR|MOYR|WKYR", "1582-10-14", 1)],
    "Stata": [_DateFormat(r"%-?t[cC]", "1960-01-01", 0.001), _DateFormat(r"%-?t?d", "1960-01-01", _SECONDS_PER_DAY)],
    "SAS": [
        _DateFormat(
            _sas_format(r"DATETIME|[DM][A-Z]+AMPM|DT[A-Z]+|(?:[BE]|IS)8601D[NTXZ]|NLDATM[A-Z]*|EURDFDT"),
            "1960-01-01",
            1,
        ),
        _DateFormat(
            _sas_format(
                r"DATE|(?:DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|(?:[BE]|IS)8601DA|MONYY|YYMON|JULIAN|YEAR"
                r"|(?:WEEK|WORD)DAT[EX]|NLDATE[A-Z]*|EURDF[A-Z]+|MONNAME|MONTH|DOWNAME|WEEKDAY|QTR|DAY"
            ),
            "1960-01-01",
            _SECONDS_PER_DAY,
        ),
    ],
}
_OTHER_TIMES = {
    "SPSS": r"[DM]?TIME",
    "Stata": r"%-?t[wmqhb]",
    "SAS": _sas_format(r"TIME|TIMEAMPM|TOD|HHMM|HOUR|MMSS|NLTIM[A-Z]*|(?:[BE]|IS)8601[TL][MXZ]"),
}


def read_statistical(file: BinaryIO, path: Path, kind: str, encoding: str | None, request: ReadRequest) -> RawTable:
    """Read a file whose `kind` is a key of `PACKAGES`, applying its date formats and value labels."""
    package = PACKAGES[kind]
    if kind == "xport":
        _check_transport(file)
    with _refusing_damage(f"the file is not a whole {package} file. Copy or export it again."):
        columns, metadata = _read_columns(file, kind, encoding)
    label_sets = metadata.value_labels
    if package == "SAS" and metadata.variable_to_label:
        label_sets = label_sets | _read_catalog(path, encoding)
    cells = []
    faults = {}
    codebooks = {}
    codes = {}
    value_labels = {}
    for index, (name, series) in enumerate(columns.items()):
        stored_type = metadata.readstat_variable_types[name]
        display_format = metadata.original_variable_types[name] or ""
        is_numeric = stored_type != "string"
        if is_numeric:  # Whole numbers with gaps come as objects.
            series = series.astype(np.float32 if stored_type == "float" else np.float64)
        date_format = _find_date_format(package, display_format)
        labels = label_sets.get(metadata.variable_to_label.get(name))
        if is_numeric and date_format is not None:
            series = _as_dates(series, date_format)
        elif is_numeric and re.match(_OTHER_TIMES[package], display_format):
            if not request.options.lists("numeric", name) and not wanted_as_text(name, request):
                faults[index] = _time_fault(name, display_format)
        elif labels and request.row_by_row:
            value_labels[spelling(name)] = {spelling(code): spelling(label) for code, label in labels.items()}
        elif labels:
            labelled = apply_labels(name, series, labels, request)
            series = labelled.series
            codebooks[spelling(name)] = labelled.codebook
            codes[spelling(name)] = labelled.codes
        cells.append(series)
    names = list(map(spelling, columns))
    return RawTable(names, cells, package, faults=faults, codebooks=codebooks, codes=codes, value_labels=value_labels)


def _find_date_format(package: str, display_format: str) -> _DateFormat | None:
    for date_format in _DATE_FORMATS[package]:
        if re.match(date_format.pattern, display_format):
            return date_format
    return None


def _time_fault(name: str, display_format: str) -> InputError:
    advice = "Leave it out with ⟦drop⟧, or keep the stored number with ⟦numeric⟧."
    return column_fault(name, f"holds dates or times (its format is {quoted(display_format)}). {advice}")


def _read_columns(file: BinaryIO, kind: str, encoding: str | None) -> tuple[dict[str, pd.Series], Any]:
    """Return the columns and pyreadstat's metadata.

    pyreadstat turns every declared missing value into NaN: single codes, ranges, and `.a` to `.z`.
    """
    import pyreadstat

    def read(**options: Any) -> Any:
        file.seek(0)
        if encoding and kind != "por":  # A portable file has a character table of its own.
            options["encoding"] = _iconv_name(encoding)
        return getattr(pyreadstat, f"read_{kind}")(file, disable_datetime_conversion=True, **options)

    _, metadata = read(metadataonly=True)
    names = metadata.column_names
    n_rows = metadata.number_rows or 0
    check_size(n_rows, len(names))
    file_bytes = file.seek(0, io.SEEK_END)
    check_packing(file_bytes, n_rows * len(names))  # The rows are set aside before any is read.
    if n_rows:
        frame, _ = read()
        return dict(frame.items()), metadata
    columns: dict[str, pd.Series] = {}
    for start in range(0, len(names), _BATCH_COLUMNS):
        frame, _ = read(usecols=names[start : start + _BATCH_COLUMNS])
        check_size(len(frame), len(names))
        columns |= dict(frame.copy().items())
    return columns, metadata


def _iconv_name(encoding: str) -> str:
    """Translate Python's name of an encoding into the name that ReadStat's iconv knows."""
    try:
        return codecs.lookup(encoding).name.removesuffix("-sig").replace("iso8859", "iso-8859")
    except LookupError:
        raise InputError(f"⟦encoding={encoding}⟧ is not a known text encoding.") from None


@contextmanager
def _refusing_damage(message: str) -> Iterator[None]:
    """Turn pyreadstat's errors into an InputError, and silence its warnings."""
    from pyreadstat import PyreadstatError, ReadstatError

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except InputError:
        raise
    except (ReadstatError, PyreadstatError, ValueError, OverflowError, IndexError, TypeError) as error:
        if isinstance(error, UnicodeError) or re.search("encoding|character set", str(error)):
            raise InputError(
                "the file's text is not in the encoding that was expected. Name the right one with ⟦encoding⟧ "
                "(cp1252 is usual on Windows)."
            ) from None
        raise InputError(message, f"The reader said: {quoted(str(error), 200)}.") from None


def _check_transport(file: BinaryIO) -> None:
    """Refuse a SAS transport file that holds several tables or is cut short.

    The format does not count its rows, so a second table would be read as more rows, and a cut as the end.
    """
    n_tables = 0
    while block := file.read(_TRANSPORT_BLOCK_BYTES):
        n_tables += block.count(b"HEADER RECORD*******MEMB")
    if n_tables > 1:
        raise InputError(f"the SAS transport file holds {n_tables} tables. Export the one to use by itself.")
    if file.tell() % _TRANSPORT_RECORD_BYTES:
        raise InputError("the file is not a whole SAS file. Copy or export it again.")


def _read_catalog(path: Path, encoding: str | None) -> dict[str, Any]:
    """Return the value labels that SAS keeps in a catalog beside the table, if there is one."""
    import pyreadstat

    for catalog in (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")):
        if catalog.is_file():
            with _refusing_damage(
                "the .sas7bcat file beside it cannot be read. Export it again, or move it to use the codes."
            ):
                _, metadata = pyreadstat.read_sas7bcat(catalog, encoding=encoding and _iconv_name(encoding))
                return metadata.value_labels
    return {}


def _as_dates(series: pd.Series, date_format: _DateFormat) -> pd.Series:
    """Return the dates that a package stores as counts from its epoch. An absurd one is clipped, and does not fail."""
    seconds = series.to_numpy(np.float64) * date_format.seconds_per_unit
    seconds = seconds.round().clip(-_MAX_SECONDS, _MAX_SECONDS)
    return pd.Series(np.datetime64(date_format.epoch, "s") + seconds.astype("timedelta64[s]"))
