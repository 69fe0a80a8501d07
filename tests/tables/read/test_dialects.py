"""Random tables in random dialects are read back cell for cell."""

import csv
import gzip
import random

import numpy as np
import pytest
from kit.tables import as_text, read

from dsml_flower.tables.read import decoding

pytestmark = pytest.mark.usefixtures("as_on_the_command_line")

WORDS = ["yes", "no", "a,b", "c;d", "e|f", 'say "x"', "Łódź", "東京", "None", "it's", "#tag", "=A1", "two words"]


def random_column(draw, rows):
    kind = draw.choice(["whole", "decimal", "text"])
    words = draw.sample(WORDS, 3)
    cell = {
        "whole": lambda: draw.randint(-5000, 5000),
        "decimal": lambda: round(draw.gauss(0, 10 ** draw.randint(0, 4)), draw.choice([1, 2, 4])),
        "text": lambda: draw.choice(words),
    }[kind]
    gaps = draw.choice([0, 0, 0.3])
    return [None if at and draw.random() < gaps else cell() for at in range(rows)]


def random_file(draw, columns):
    decimal, gap, pad = draw.choice(".,"), draw.choice(["", "NA", "NULL", "?", "NaN"]), draw.choice(["", "", " "])

    def spell(cell):
        text = gap if cell is None else cell if isinstance(cell, str) else str(cell).replace(".", decimal)
        return pad + text + pad

    names = draw.sample(list(columns), len(columns))
    rows = [[draw.choice([str, str.upper, str.title])(name) for name in names]]
    rows += [list(map(spell, row)) for row in zip(*map(columns.get, names), strict=True)]
    if draw.random() < 0.3:
        rows = [[at - 1 if at else "", *row] for at, row in enumerate(rows)]
    rows = [row + extra for extra in [[""] * draw.choice([0, 0, 2])] for row in rows]
    for _ in range(draw.choice([0, 0, 3])):
        rows.insert(draw.randint(0, len(rows)), draw.choice([[], [""] * len(rows[-1])]))
    end = draw.choice(["\n", "\r\n", "\r"])
    above = draw.sample(["Ward report", "# made by: a, b; c", "", "Exported 2024-01-31, 10:00"], draw.randint(0, 2))
    body = as_text(rows, draw.choice(",;\t|"), lineterminator=end, quoting=draw.choice([0, 0, csv.QUOTE_ALL]))
    content = end.join([*above, body]).encode(draw.choice(["utf-8", "utf-8-sig"]))
    return gzip.compress(content) if draw.random() < 0.2 else content


@pytest.mark.parametrize("seed", [*range(50), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(50, 200))])
def test_round_trip(seed, write, monkeypatch):
    draw = random.Random(seed)
    monkeypatch.setattr(decoding, "_BLOCK_CHARACTERS", draw.choice([50, 1000, 100_000]))
    rows = draw.choice([2, 5, 30, 250])
    columns = {f"item {at}": random_column(draw, rows) for at in range(draw.randint(1, 6))}
    columns["outcome"] = [draw.choice(["ill", "well"]) for _ in range(rows)]
    table = read(write(random_file(draw, columns)))
    found = {name.lower(): column for name, column in table.columns.items()} | {"outcome": table.labels}
    assert found.keys() == columns.keys()
    for name, cells in columns.items():
        if isinstance(cells[0], str):
            assert [(*found[name].levels, None)[code] for code in found[name].values] == cells
        else:
            np.testing.assert_allclose(found[name].values, np.array(cells, float), rtol=1e-15)
