"""Adding any rows of one patient, with any cells, leaves every other row as it was, and raises nothing."""

import csv
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from kit.private_tables import private_options

from dsml_flower.tables.file_format import FileFormat
from dsml_flower.tables.options import Guard
from dsml_flower.tables.private.reading import inspect_privately
from dsml_flower.tables.table import Table

HEADER = ["patient_id", "age", "dose", "sex", "stage", "note", "y"]
STATED = {
    "bounds": {"age": (18, 100), "dose": (0.5, 2000)},
    "levels": {"sex": ["F", "M"], "stage": [1, 2, "3a"], "y": [0, 1]},
    "missing": ["dose=-99"],
    "recode": ["sex:w=F", "dose:<1=0.5"],
}
STUDIES = [
    private_options(**STATED | settings)
    for settings in (
        {"formula": "y ~ log(age)*sex + I(dose/age) + stage", "where": "age > 20 and stage != 2 or note == 'x'"},
        {"label": "y", "positive": ["1"], "strategy": "additive", "drop": ["note"], "required": ["sex"]},
        {"strategy": "describe", "by": "sex", "drop": ["note"], "where": "log(dose) > 0 or is.na(note)"},
        {"formula": "age ~ sex", "family": "poisson", "exposure": "dose", "group": "patient_id"},
    )
]
TEXTS = [
    *(
        "",
        " ",
        "NA",
        "nan",
        "inf",
        "-inf",
        "1e999",
        "1e-999",
        "9" * 5000,
        "-99",
        "-99,0",
        "<1",
        "1,5",
        "1,234",
        "1.234",
    ),
    *("1.234,5", "0", "1", "1.0", "01", "TRUE", "f", "M.", "w", "3a", "x", "Total", "2020-01-01", "age", "y", "# a"),
    *('"', 'a"b', '"a', "a,b;c\td|e", "a\nb", "\r", "\n7,50,1,F,1,x,1\n", "\0", "1\0", "\ufeff", "\u22125", "é", "٣"),
    *("x" * 140_000, "ustar " * 99, "6.0999999046325684", "sep=;"),
]
OBJECTS = [
    *(None, pd.NA, pd.NaT, True, False, 1, 1.0, -0.0, np.float32(6.1), 1e308, np.inf, np.nan, 10**400, 10**5000, 1j),
    *(Decimal("sNaN"), Decimal("1.50"), b"\xff", "\ud800", [1], {"a": 1}, np.arange(3), date(1, 1, 1), datetime.max),
]


def clean_rows(random):
    return [
        [
            int(random.integers(12)),
            int(random.integers(10, 110)),
            [1.234, 6.1, 1500.0, -99.0][random.integers(4)],
            str(random.choice(["F", "M", "w"])),
            int(random.integers(1, 4)),
            str(random.choice(["x", "", "a, b"])),
            int(random.integers(2)),
        ]
        for _ in range(15)
    ]


def added_rows(random, cells):
    n_rows = random.choice([1, 2, 5, 20])
    usual = ["50", "2", "F", "1", "x", "1"]
    return [
        ["new", *(cells[random.integers(len(cells))] if random.random() < 0.5 else cell for cell in usual)]
        for _ in range(n_rows)
    ]


def read(source, options):
    table = inspect_privately(source, options, FileFormat(), Guard(), None)
    return Table.from_arrays(table.to_arrays()) if isinstance(source, str) else table


def assert_only_one_patient_is_added(before, after, at_the_top):
    n_added = after.n_rows - before.n_rows
    others = np.arange(before.n_rows) + (n_added if at_the_top else 0)
    assert after.origin == before.origin
    assert not after.findings
    assert list(after.columns) == list(before.columns)
    pairs = [(before.columns[name], after.columns[name]) for name in before.columns]
    if before.labels is not None:
        pairs.append((before.labels, after.labels))
    for old, new in pairs:
        assert old.levels == new.levels
        np.testing.assert_array_equal(old.values, new.values[others])
        assert not np.isinf(new.values).any()
    assert pd.factorize(after.groups[others])[0].tolist() == pd.factorize(before.groups)[0].tolist()
    added = set(np.delete(after.groups, others))
    assert len(added) <= 1
    assert added.isdisjoint(after.groups[others])


def as_frame(rows, path):
    frame = pd.DataFrame(rows, columns=HEADER, dtype=object)
    return frame if rows[0][0] == "new" or rows[-1][0] == "new" else frame.infer_objects()


def as_text(separator):
    def write(rows, path):
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, delimiter=separator).writerows([HEADER, *rows])
        return str(path)

    return write


def as_broken_text(rows, path):
    """Write the new patient's cells without quotes, and with bytes that are no UTF-8."""
    lines = [";".join(map(str, row)).encode().replace(b"\xc3\xa9", b"\xe9") for row in [HEADER, *rows]]
    path.write_bytes(b"\n".join(lines))
    return str(path)


def as_parquet(rows, path):
    frame = pd.DataFrame(rows, columns=HEADER)
    frame.astype({name: str for name in HEADER if frame[name].dtype == object}).to_parquet(path)
    return str(path)


def as_workbook(rows, path):
    pd.DataFrame(rows, columns=HEADER).to_excel(path.with_suffix(".xlsx"), index=False)
    return str(path.with_suffix(".xlsx"))


ON_ONE_LINE = [text for text in TEXTS if not set(text) & set("\r\n")]
IN_A_WORKBOOK = [text for text in TEXTS if "\0" not in text and len(text) < 1000] + [True, 1e300, datetime(2020, 1, 1)]
SOURCES = {
    "frame": (as_frame, TEXTS + OBJECTS),
    "comma": (as_text(","), TEXTS),
    "semicolon": (as_text(";"), TEXTS),
    "broken": (as_broken_text, [text for text in ON_ONE_LINE if text != '"']),
    "parquet": (as_parquet, TEXTS),
    "workbook": (as_workbook, IN_A_WORKBOOK),
}


def check(kind, seeds, folder):
    write, cells = SOURCES[kind]
    for seed in seeds:
        random = np.random.default_rng(seed)
        options = STUDIES[seed % len(STUDIES)]
        rows = [[0, 50, 6.1, "F", 1, "x", 1], *clean_rows(random)]
        added = added_rows(random, cells)
        at_the_top = random.random() < 0.5
        before = read(write(rows, folder / "table"), options)
        after = read(write(added + rows if at_the_top else rows + added, folder / "table"), options)
        assert before.n_rows
        assert_only_one_patient_is_added(before, after, at_the_top)


@pytest.mark.parametrize("kind", ["frame", "comma", "broken"])
def test_one_patient_changes_no_other_row(kind, tmp_path):
    check(kind, range(4), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("kind", SOURCES)
def test_one_patient_changes_no_other_row_in_many_tables(kind, tmp_path):
    check(kind, range(4, 24 if kind == "workbook" else 60), tmp_path)


@pytest.mark.parametrize("options", STUDIES)
def test_a_table_without_rows_looks_like_one_with_a_patient(options, tmp_path):
    write = as_text(",")
    before = read(write([], tmp_path / "table"), options)
    after = read(write([["new", 50, 2, "F", 1, "x", 1]], tmp_path / "table"), options)
    assert (before.n_rows, after.n_rows) == (0, 1)
    assert_only_one_patient_is_added(before, after, at_the_top=False)
