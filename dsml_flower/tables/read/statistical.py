"""The files of SPSS, Stata and SAS."""

import codecs
import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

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
_BATCH = 200  # where a file does not count its rows, pyreadstat sets 100,000 aside for each column

# A date is a number with a display format. pyreadstat knows only the commonest, and fails on a day out of range.
_DAY = 86_400
_SAS = r"(?:{})\d*\.?\d*$".format
_DATES: dict[str, list[tuple[str, str, float]]] = {  # the formats, the first day, and the seconds in a unit
    "SPSS": [(r"[AEJS]?DATE|YMDHMS|QYR|MOYR|WKYR", "1582-10-14", 1)],
    "Stata": [(r"%-?t[cC]", "1960-01-01", 0.001), (r"%-?t?d", "1960-01-01", _DAY)],
    "SAS": [
        (_SAS(r"DATETIME|[DM][A-Z]+AMPM|DT[A-Z]+|(?:[BE]|IS)8601D[NTXZ]|NLDATM[A-Z]*|EURDFDT"), "1960-01-01", 1),
        (
            _SAS(
                r"DATE|(?:DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|(?:[BE]|IS)8601DA|MONYY|YYMON|JULIAN|YEAR"
                r"|(?:WEEK|WORD)DAT[EX]|NLDATE[A-Z]*|EURDF[A-Z]+|MONNAME|MONTH|DOWNAME|WEEKDAY|QTR|DAY"
            ),
            "1960-01-01",
            _DAY,
        ),
    ],
}
_OTHER_TIMES = {
    "SPSS": r"[DM]?TIME",
    "Stata": r"%-?t[wmqhb]",
    "SAS": _SAS(r"TIME|TIMEAMPM|TOD|HHMM|HOUR|MMSS|NLTIM[A-Z]*|(?:[BE]|IS)8601[TL][MXZ]"),
}


def read_statistical(file: BinaryIO, path: Path, kind: str, encoding: str | None, request: ReadRequest) -> RawTable:
    package = PACKAGES[kind]
    if kind == "xport":
        _check_transport(file)
    with _refusing(f"the file is not a whole {package} file. Copy or export it again."):
        columns, about = _read(file, kind, encoding)
    label_sets = about.value_labels | (_catalog(path, encoding) if about.variable_to_label and package == "SAS" else {})
    cells, faults, codebooks, codes = [], {}, {}, {}
    for at, (name, series) in enumerate(columns.items()):
        stored, shown = about.readstat_variable_types[name], about.original_variable_types[name] or ""
        if stored != "string":  # whole numbers with gaps come as objects
            series = series.astype(np.float32 if stored == "float" else np.float64)
        dates = [(start, unit) for formats, start, unit in _DATES[package] if re.match(formats, shown)]
        if stored != "string" and dates:
            series = _as_dates(series, *dates[0])
        elif stored != "string" and re.match(_OTHER_TIMES[package], shown):
            if not request.options.lists("numeric", name) and not wanted_as_text(name, request):
                advice = "Leave it out with ⟦drop⟧, or keep the stored number with ⟦numeric⟧."
                faults[at] = column_fault(name, f"holds dates or times (its format is {quoted(shown)}). {advice}")
        elif labels := label_sets.get(about.variable_to_label.get(name)):
            series, codebooks[spelling(name)], codes[spelling(name)] = apply_labels(name, series, labels, request)
        cells.append(series)
    return RawTable(list(map(spelling, columns)), cells, package, faults=faults, codebooks=codebooks, codes=codes)


def _read(file: BinaryIO, kind: str, encoding: str | None) -> tuple[dict[str, pd.Series], Any]:
    """pyreadstat turns every declared missing value into NaN: single codes, ranges, and `.a` to `.z`."""
    import pyreadstat

    def read(**options: Any) -> Any:
        file.seek(0)
        if encoding and kind != "por":  # which has a character table of its own
            options["encoding"] = _iconv_name(encoding)
        return getattr(pyreadstat, f"read_{kind}")(file, disable_datetime_conversion=True, **options)

    about = read(metadataonly=True)[1]
    names, rows = about.column_names, about.number_rows or 0
    check_size(rows, len(names))
    check_packing(file.seek(0, io.SEEK_END), rows * len(names))  # the rows are set aside before any is read
    if rows:
        return dict(read()[0].items()), about
    columns: dict[str, pd.Series] = {}
    for start in range(0, len(names), _BATCH):
        frame = read(usecols=names[start : start + _BATCH])[0]
        check_size(len(frame), len(names))
        columns |= dict(frame.copy().items())
    return columns, about


def _iconv_name(encoding: str) -> str:
    try:
        return codecs.lookup(encoding).name.removesuffix("-sig").replace("iso8859", "iso-8859")
    except LookupError:
        raise InputError(f"⟦encoding={encoding}⟧ is not a known text encoding.") from None


@contextmanager
def _refusing(damaged: str) -> Iterator[None]:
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
        raise InputError(damaged, f"The reader said: {quoted(str(error), 200)}.") from None


def _check_transport(file: BinaryIO) -> None:
    """The format does not count its rows, so a second table would be read as more rows, and a cut as the end."""
    tables = 0
    while block := file.read(80 << 14):  # whole records of 80 bytes
        tables += block.count(b"HEADER RECORD*******MEMB")
    if tables > 1:
        raise InputError(f"the SAS transport file holds {tables} tables. Export the one to use by itself.")
    if file.tell() % 80:
        raise InputError("the file is not a whole SAS file. Copy or export it again.")


def _catalog(path: Path, encoding: str | None) -> dict[str, Any]:
    """SAS keeps value labels in a file of their own."""
    import pyreadstat

    for catalog in (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")):
        if catalog.is_file():
            with _refusing(
                "the .sas7bcat file beside it cannot be read. Export it again, or move it to use the codes."
            ):
                return pyreadstat.read_sas7bcat(catalog, encoding=encoding and _iconv_name(encoding))[1].value_labels
    return {}


def _as_dates(series: pd.Series, start: str, unit: float) -> pd.Series:
    seconds = (series.to_numpy(np.float64) * unit).round().clip(-1e12, 1e12)
    return pd.Series(np.datetime64(start, "s") + seconds.astype("timedelta64[s]"))
