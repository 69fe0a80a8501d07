"""Parquet files."""

from dataclasses import replace
from typing import BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from dsml_flower.support.errors import InputError
from dsml_flower.tables.limits import check_size
from dsml_flower.tables.read.frames import DATES, column_fault, from_frame, wanted_as_text
from dsml_flower.tables.read.raw import RawTable, ReadRequest
from dsml_flower.tables.typing.columns import spelling


def read_parquet(file: BinaryIO, request: ReadRequest) -> RawTable:
    """Read a Parquet file. A column of lists, records or dates gets a fault, which is raised if it is used."""
    try:
        parquet = pyarrow.parquet.ParquetFile(file)
        check_size(parquet.metadata.num_rows, parquet.metadata.num_columns)
        table = parquet.read(use_threads=False)
    except (pa.ArrowException, OSError):
        raise InputError("the file is not a whole Parquet file. Copy or export it again.") from None
    # Python has no value for a time in nanoseconds or a day after the year 9999, and one would fail the whole table.
    problems = {}
    for index, field in enumerate(table.schema):
        if pa.types.is_nested(field.type):
            table = table.set_column(index, field.name, pa.repeat("...", len(table)))
            problems[spelling(field.name)] = "holds lists or records, not single values. Leave it out with ⟦drop⟧."
        elif pa.types.is_time(field.type) or pa.types.is_date(field.type):
            table = table.set_column(index, field.name, table[index].cast(pa.string()))
            if not wanted_as_text(field.name, request):
                problems[spelling(field.name)] = DATES
    # Long identifiers keep their digits, and the types that pandas noted for the replaced columns no longer hold.
    frame = table.to_pandas(integer_object_nulls=True, types_mapper={pa.string(): pd.StringDtype()}.get)
    raw = from_frame(frame, "Parquet", request)
    faults = {index: column_fault(name, problems[name]) for index, name in enumerate(raw.names) if name in problems}
    return replace(raw, faults=faults)
