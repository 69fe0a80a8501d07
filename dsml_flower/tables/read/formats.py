"""What a file is, by its first bytes: many a `.xls` from a hospital's system is text."""

import re
import zlib
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from dsml_flower.support.errors import InputError
from dsml_flower.tables.read.decoding import GZIP_SIGNATURE

_HEAD_BYTES = 1 << 16
_GZIP_WBITS = 31  # This tells zlib to expect a gzip header.
# Text may start with a byte order mark and white space.
_TEXT_START = rb"(?:\xef\xbb\xbf)?\s*+"
_BINARY_SIGNATURES = {
    "workbook": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "parquet": rb"PAR1\x15",
    "sav": rb"\$FL[23]",
    "por": rb".{40}ASCII SPSS PORT FILE|.{456,470}SPSSPORT",
    "dta": rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01",
    "sas7bdat": rb"\0{12}\xc2\xea\x81\x60",
    "xport": rb"HEADER RECORD\*{7}LIB",
}
_ARFF = _TEXT_START + rb"(?:%[^\r\n]*+\s*+)*+(?i:@relation)\s"
_LIBSVM_PREAMBLE = rb"(?:#[^\r\n]*+\s*+|[-+.\de]++[ \t]*+[\r\n]\s*+)*+"  # Comments, and rows with only a label.
_LIBSVM = _TEXT_START + _LIBSVM_PREAMBLE + rb"[-+.\de]++[ \t]++(?:qid|\d++):[-+.\deE]++(?:\s|$)"
_UP_TO_A_HEADER = re.compile(rb"(" + _TEXT_START + rb"(?:(?:%|# )[^\r\n]*+\s*+)*+[^\r\n]*+[\r\n]?)")


class _UnreadFormat(NamedTuple):
    """A format that is recognised only in order to say how to convert it."""

    signature: bytes
    name: str
    advice: str


_TO_CSV = ".to_csv('table.csv', index=False)"
_FROM_R = "'table.csv', row.names = FALSE)"
_UNREAD_FORMATS = (
    _UnreadFormat(rb"RD[XAB][23]\n", "an R workspace", f"In R, run: write.csv(get(load(FILE)[1]), {_FROM_R}"),
    _UnreadFormat(
        rb"[XB]\n\0\0\0[\x02\x03]|A\n[23]\n\d{6}\n", "an R object", f"In R, run: write.csv(readRDS(FILE), {_FROM_R}"
    ),
    _UnreadFormat(
        rb"SQLite format 3\0",
        "an SQLite database",
        f"In Python, run: pandas.read_sql('SELECT * FROM name', sqlite3.connect(FILE)){_TO_CSV}",
    ),
    _UnreadFormat(rb".{8}DUCK.\0", "a DuckDB database", "In DuckDB, run: COPY name TO 'table.csv'"),
    _UnreadFormat(
        rb"\0\x01\0\0Standard (?:Jet|ACE)", "an Access database", "In Access, export the table as an Excel workbook."
    ),
    _UnreadFormat(
        rb"MATLAB \d\.\d MAT-file", "a MATLAB file", "In MATLAB, load it and run: writetable(name, 'table.csv')"
    ),
    _UnreadFormat(
        rb"\x89HDF\r\n",
        "an HDF5 file",
        f"Export it as CSV from the program that wrote it. If that was pandas, run: pandas.read_hdf(FILE){_TO_CSV}",
    ),
    _UnreadFormat(
        rb"ARROW1\0|FEA1.*\0", "a Feather (Arrow) file", f"In Python, run: pandas.read_feather(FILE){_TO_CSV}"
    ),
    _UnreadFormat(
        rb"\xff{4}..[\0-\x0f]\0",
        "an Arrow stream",
        f"In Python, run: pyarrow.ipc.open_stream(FILE).read_pandas(){_TO_CSV}",
    ),
    _UnreadFormat(rb"ORC[\0-\x1f].*\0", "an ORC file", f"In Python, run: pandas.read_orc(FILE){_TO_CSV}"),
    _UnreadFormat(rb"Obj\x01", "an Avro file", "Export the table as CSV or Parquet from the program that wrote it."),
    _UnreadFormat(rb"\x93NUMPY", "a NumPy array", f"In Python, run: pandas.DataFrame(numpy.load(FILE)){_TO_CSV}"),
    _UnreadFormat(
        rb"PK\x03\x04.{26}[^\0/]{1,80}\.npy",
        "a NumPy archive",
        f"In Python, run: pandas.DataFrame(numpy.column_stack(list(numpy.load(FILE).values()))){_TO_CSV}",
    ),
    _UnreadFormat(
        rb"\x80[\x02-\x05]",
        "a Python pickle",
        f"Loading one can run any code. If you trust it, run in Python: pandas.read_pickle(FILE){_TO_CSV}",
    ),
    _UnreadFormat(
        _TEXT_START + rb'\{[ \t]*"[^\n]*\}\s*\n\s*\{',
        "JSON Lines",
        f"In Python, run: pandas.read_json(FILE, lines=True){_TO_CSV}",
    ),
    _UnreadFormat(
        _TEXT_START + rb'\{\s*"columns"\s*:\s*\[',
        "JSON",
        f"In Python, run: pandas.read_json(FILE, orient='split'){_TO_CSV}",
    ),
    _UnreadFormat(
        _TEXT_START + rb'\{\s*"schema"\s*:\s*\{',
        "JSON",
        f"In Python, run: pandas.read_json(FILE, orient='table'){_TO_CSV}",
    ),
    _UnreadFormat(
        _TEXT_START + rb'\{\s*"[^"]*"\s*:|' + _TEXT_START + rb"\[\s*[{\[]",
        "JSON",
        f"Export the table as CSV. If the file holds just its rows or columns, run: pandas.read_json(FILE){_TO_CSV}",
    ),
    _UnreadFormat(
        _TEXT_START + rb"(?i:<(?:\?xml|!doctype html|html|table|meta|head)[\s>]|MIME-Version:)",
        "HTML or XML",
        "Open it in Excel or LibreOffice, and save it as .xlsx or CSV.",
    ),
    _UnreadFormat(rb"%PDF-", "a PDF document", "Export the table as CSV from the program that holds the data."),
    _UnreadFormat(
        rb"PK\x03\x04.*word/document\.xml",
        "a Word document",
        "Copy its table into a spreadsheet, and save that as .xlsx or CSV.",
    ),
    _UnreadFormat(
        rb"[\x03\x30\x83\x8b\xf5].[\x01-\x0c][\x01-\x1f].{8}\0\0",
        "a dBase table",
        "Open it in Excel or LibreOffice, and save it as .xlsx or CSV.",
    ),
    _UnreadFormat(
        rb"\*\*COMPRESSED\*\*",
        "a SAS CPORT file",
        "In SAS, restore it with PROC CIMPORT, and give the .sas7bdat file.",
    ),
    _UnreadFormat(
        rb"\0{12}\xc2\xea\x81\x63", "a SAS catalog of formats", "Give the .sas7bdat file that lies beside it."
    ),
    _UnreadFormat(rb".{8}ENCRYPTEDSAV", "an SPSS file with a password", "In SPSS, save it without one."),
    _UnreadFormat(
        rb"BZh\d1AY&SY|\xfd7zXZ\0|\x28\xb5\x2f\xfd|\x04\x22\x4d\x18|7z\xbc\xaf|Rar!\x1a|.{257}ustar[\0 ]",
        "an archive (bzip2, xz, zstd, lz4, 7z, RAR or tar)",
        "Unpack it, and give the table inside. If R wrote it, load it in R and save it with write.csv.",
    ),
)


def find_format(file: BinaryIO) -> str:
    """Return a key of `_BINARY_SIGNATURES`, or `arff`, `libsvm` or `text`. Any other known format is refused."""
    return _format_of(*_head_of(file))


def find_format_by_first_line(file: BinaryIO) -> str:
    """Do as `find_format` does, but by no more than a header, so that no row of a text table has a say."""
    head, is_gzipped = _head_of(file)
    return _format_of(_UP_TO_A_HEADER.split(head, maxsplit=1)[1], is_gzipped)


def _head_of(file: BinaryIO) -> tuple[bytes, bool]:
    """Return a file's first bytes, unpacked, and whether it is gzipped."""
    head = file.read(_HEAD_BYTES)
    file.seek(0)
    is_gzipped = head.startswith(GZIP_SIGNATURE)
    if is_gzipped:
        with suppress(zlib.error):  # The text's reader names the damage.
            head = zlib.decompressobj(wbits=_GZIP_WBITS).decompress(head, _HEAD_BYTES)
    return head, is_gzipped


def _format_of(head: bytes, is_gzipped: bool) -> str:
    for unread in _UNREAD_FORMATS:
        if re.match(unread.signature, head, re.DOTALL):
            raise InputError(f"the file is {unread.name}, which is not read. {unread.advice}")
    for kind, signature in _BINARY_SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            if is_gzipped:
                raise InputError("the file is gzipped, and only text is read that way. Unpack it.")
            return kind
    if re.match(_ARFF, head):
        return "arff"
    if re.match(_LIBSVM, head):
        return "libsvm"
    return "text"
