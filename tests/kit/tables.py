"""A small clinical table, and ways to write it, read it and compare the results."""

import csv
import io
import subprocess
import sys
from dataclasses import fields

import numpy as np
import pytest

from dsml_flower.support.errors import InputError
from dsml_flower.tables.agreement.columns import agree
from dsml_flower.tables.agreement.summary import summarise
from dsml_flower.tables.file_format import FileFormat
from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.reading import read_table
from kit.paths import ROOT

HEADER = ["age", "body mass", "größe", "ward", "grade", "outcome"]
WARDS = ["Zürich", "day unit", "A, B; C|D", 'the "old" wing']


def patients(count=40, seed=0):
    random = np.random.default_rng(seed)
    rows = [
        [
            str(random.integers(20, 90)),
            f"{random.normal(70, 9):.1f}",
            f"{random.normal(0, 2000):.2f}",
            WARDS[at % 4],
            str(random.integers(1, 4)),
            str(at % 3 % 2),
        ]
        for at in range(count)
    ]
    rows[3][1] = rows[9][1] = rows[5][3] = ""
    return [list(HEADER), *rows]


def as_text(rows, separator=",", **dialect):
    out = io.StringIO()
    csv.writer(out, delimiter=separator, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return out.getvalue()


def changed(rows, columns, change):
    return [rows[0], *([change(cell) if at in columns else cell for at, cell in enumerate(row)] for row in rows[1:])]


def with_column(rows, name, cell_of):
    return [[name, *rows[0]], *([cell_of(at), *row] for at, row in enumerate(rows[1:]))]


def settings(**given):
    layout = {field.name: given.pop(field.name) for field in fields(FileFormat) if field.name in given}
    return ColumnOptions(**{"label": "outcome", **given}), FileFormat(**layout)


def read(source, **given):
    return read_table(source, *settings(**given))


def agreement(sources, **given):
    options = settings(**given)[0]
    return agree({site: summarise(read(source, **given), options) for site, source in sources.items()}, options)


def learnt(source, **given):
    """The schema, the matrix and the labels."""
    table, options = read(source, **given), settings(**given)[0]
    schema = agree({"site": summarise(table, options)}, options).settled()
    return schema, schema.design.encode(table)[0], schema.encode_outcome(table)


def assert_same(got, wanted):
    def described(schema):
        return [(column_key(column.name), column.slots) for column in schema.design.features], schema.outcome.names

    assert described(got[0]) == described(wanted[0])
    np.testing.assert_allclose(
        *([(c.mean, c.scale) for c in side[0].design.features] for side in (got, wanted)), rtol=1e-12
    )
    np.testing.assert_allclose(got[1], wanted[1], atol=1e-12)
    np.testing.assert_array_equal(got[2], wanted[2])


_TRACED_READING = """
import sys, tracemalloc
from dsml_flower.support.errors import InputError
sys.path.insert(0, sys.argv[1])
from kit.tables import read

tracemalloc.start()
try:
    read(sys.argv[2])
except InputError:
    pass
print(tracemalloc.get_traced_memory()[1], flush=True)
"""


def peak_bytes_in_reading(path):
    """In a process of its own, since stopping the trace can crash Python while one of Arrow's threads is at work."""
    arguments = [sys.executable, "-c", _TRACED_READING, str(ROOT / "tests"), str(path)]
    return int(subprocess.run(arguments, capture_output=True, text=True).stdout)


def refusal(source, **given):
    with pytest.raises(InputError) as caught:
        read(source, **given)
    return caught.value
