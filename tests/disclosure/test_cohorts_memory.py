"""The file in which a site remembers."""

import shutil
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from kit.paths import STORED
from kit.policies import ON_TOTALS

from dsml_flower import describe
from dsml_flower.disclosure.checksums import RowSecrets
from dsml_flower.site.cohorts.memory import FILE_NAME, Memory
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.tables.patients.settings import Identities

SAMPLES = STORED / "cohorts-1"


@pytest.fixture
def folder(tmp_path):
    """Its sites have answered a description of all rows by sex, and one of those under 60."""
    return shutil.copytree(SAMPLES, tmp_path / "sites")


def described(folder, **settings):
    return describe(folder / "rows.csv", site_column="site", policy=ON_TOTALS, audit=folder, **settings)


def count_of(path, table):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def test_a_stored_memory_still_tells_near_from_far(folder):
    with pytest.raises(RunError, match=r"'a description by sex' of .* and 'a description where age < 60' of"):
        described(folder, where="age >= 60 and age < 97")
    with pytest.raises(RunError, match="same values of 'age'"):
        described(folder, recode=["age:97=96"])
    older = pd.read_csv(folder / "rows.csv").query("age >= 60")
    assert described(folder, where="age >= 60").report["rows_flow"]["analysed"] == len(older)


def test_a_repeated_study_adds_no_set_and_no_row(folder):
    path, tables = folder / "a" / FILE_NAME, ("batches", "members", "sets", "overlaps")
    before = [count_of(path, table) for table in tables]
    described(folder, by="sex")
    assert [count_of(path, table) for table in tables] == before


def test_the_overlaps_of_a_repeated_set_are_those_of_its_bits(folder):
    with Memory(folder / "a").opened() as ledger:
        rows = [
            set(np.flatnonzero(np.unpackbits(ledger.members(each.members).view(np.uint8)))) for each in ledger.sets()
        ]
        for numbers in ([0], [1], [0, 2]):
            counted = [[len(rows[number] & other) for other in rows] for number in numbers]
            assert ledger.overlaps_with_all(numbers).tolist() == counted


def test_a_new_memory_is_private_and_holds_no_cell(tmp_path):
    frame = pd.read_csv(SAMPLES / "rows.csv").assign(sex=lambda frame: frame["sex"].map({"f": "female", "m": "other"}))
    describe(frame, site_column="site", by="sex", policy=ON_TOTALS, audit=tmp_path)
    path = tmp_path / "a" / FILE_NAME
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    cells = [b"female", *(value.tobytes() for value in frame["age"].to_numpy()[:, None] if value % 1)]
    assert not [cell for cell in cells if cell in path.read_bytes()]


def emptied(path):
    path.write_bytes(b"")


def cut_short(path):
    path.write_bytes(path.read_bytes()[:10_000])


def with_a_changed_bit(path):
    with closing(sqlite3.connect(path)) as database, database:
        (digests,) = database.execute("SELECT row_digests FROM batches").fetchone()
        database.execute("UPDATE batches SET row_digests = ?", [digests[:20] + bytes([digests[20] ^ 1]) + digests[21:]])


def of_a_later_release(path):
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 2")


@pytest.mark.parametrize("damage", [emptied, cut_short, with_a_changed_bit, of_a_later_release])
def test_a_damaged_memory_stops_the_site_and_is_left_as_it_is(folder, damage):
    damage(path := folder / "b" / FILE_NAME)
    damaged = path.read_bytes()
    with pytest.raises(InputError, match=r"At site 'b': its memory of earlier studies .* restore that file"):
        described(folder)
    assert path.read_bytes() == damaged


def take_in(memory, hashes):
    with memory.opened(writing=True) as ledger:
        placement = ledger.place(Identities(hashes, hashes))
        ledger.add_rows(RowSecrets(*(digests[placement.known_rows :] for digests in placement.secrets)))
        return placement.positions


def test_writers_at_once_agree_on_each_rows_place(tmp_path):
    memory, hashes = Memory(tmp_path), np.arange(1_000, dtype=np.uint64)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda step: take_in(memory, hashes[::step]), (2, 3, 5, 1)))
    assert sorted(found[-1]) == list(range(1_000))
    for step, positions in zip((2, 3, 5), found, strict=False):
        assert np.array_equal(positions, found[-1][::step])


def test_nothing_is_kept_of_a_write_that_broke_off(tmp_path):
    memory = Memory(tmp_path)
    with pytest.raises(KeyboardInterrupt), memory.opened(writing=True) as ledger:
        ledger.add_members(np.ones(3, "<u8"))
        raise KeyboardInterrupt
    assert count_of(memory.path, "members") == 0


def test_a_memory_that_is_only_read_is_not_made(tmp_path):
    take_in(Memory(tmp_path, read_only=True), np.arange(5, dtype=np.uint64))
    assert list(tmp_path.iterdir()) == []
