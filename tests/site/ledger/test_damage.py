"""A ledger that may show too little stops the site's private answers, until it is rebuilt from the log."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from kit.ledgers import DELTA, opened, spend, spending, write_site
from kit.running import command

from dsml_flower.disclosure.privacy.accounting import rho_for
from dsml_flower.disclosure.rule import Refusal
from dsml_flower.site.ledger.store import LedgerFile

RHO = rho_for(1.0, DELTA)
STORED = Path(__file__).parents[2] / "stored" / "budget-1"
QUICK = ("removed", "a reply behind")


def execute(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(statement)


DAMAGE = {
    "removed": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:5000]),
    "overwritten": lambda path: path.write_bytes(b"not a ledger" * 1000),
    "a study behind": lambda path: shutil.copy(path.with_name("one-study"), path),
    "a reply behind": lambda path: shutil.copy(path.with_name("one-reply"), path),
    "without an entry": lambda path: execute(path, "DELETE FROM studies WHERE rowid = 1"),
    "with a changed entry": lambda path: execute(path, "UPDATE studies SET record = substr(record, 1, 50)"),
    "without a reply": lambda path: execute(path, "DELETE FROM replies"),
}


@pytest.fixture
def bern(tmp_path):
    return write_site(tmp_path / "bern", "max-epsilon = 3")


@pytest.mark.parametrize(
    "damage", [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in DAMAGE]
)
def test_damage_stops_the_answers_and_a_rebuilt_ledger_shows_no_less(bern, damage):
    ledger = bern / "budget.sqlite"
    spend(bern, "a")
    shutil.copy(ledger, bern / "one-study")
    run = opened([bern], "b")
    run.ask(bern)
    shutil.copy(ledger, bern / "one-reply")
    run.ask(bern, 1)
    DAMAGE[damage](ledger)

    with pytest.raises(Refusal, match="answers no private study") as refusal:
        run.ask(bern, 1)
    assert str(bern) not in str(refusal.value)
    shown = command("audit", bern)
    assert shown.status == 1 and f"dsml-flower audit {bern} --rebuild-ledger" in shown.err

    shown = command("audit", bern, "--rebuild-ledger")
    assert shown.status == 0 and "has spent epsilon 1.46 of 3" in shown.out
    with pytest.raises(Refusal, match="no longer has"):
        run.ask(bern, 1)
    spend(bern, "b")
    assert spending(bern)["rho"] == pytest.approx(3 * RHO)


def test_a_whole_ledger_is_not_rebuilt(bern):
    spend(bern)
    assert "left as it is" in command("audit", bern, "--rebuild-ledger").out
    assert opened([bern]).is_repeat


def test_a_log_that_was_changed_rebuilds_nothing(bern):
    spend(bern, "a")
    spend(bern, "b")
    (bern / "budget.sqlite").unlink()
    (bern / "audit.jsonl").write_text((bern / "audit.jsonl").read_text().splitlines(keepends=True)[0])
    assert "cannot be rebuilt" in command("audit", bern, "--rebuild-ledger").err
    with pytest.raises(Refusal, match="is missing"):
        opened([bern])


def test_what_an_earlier_log_held_is_carried_over(bern):
    spend(bern, "a")
    (bern / "audit.jsonl").unlink()
    (bern / "audit.head").unlink()
    spend(bern, "b")
    (bern / "budget.sqlite").unlink()
    assert "studies of an earlier audit log" in command("audit", bern, "--rebuild-ledger").out
    assert spending(bern)["rho"] == pytest.approx(2 * RHO)


def test_a_study_that_only_an_earlier_log_held_gets_no_new_noise_under_its_old_masks(bern):
    run = opened([bern], "a")
    run.ask(bern)
    (bern / "audit.jsonl").unlink()
    (bern / "audit.head").unlink()
    spend(bern, "b")
    (bern / "budget.sqlite").unlink()
    assert command("audit", bern, "--rebuild-ledger").status == 0
    with pytest.raises(Refusal, match="has stored no study"):
        run.ask(bern)


def test_a_later_format_is_neither_used_nor_rebuilt(bern):
    spend(bern)
    execute(bern / "budget.sqlite", "PRAGMA user_version = 2")
    with pytest.raises(Refusal, match="cannot be read or written"):
        opened([bern])
    assert "Upgrade dsml-flower" in command("audit", bern, "--rebuild-ledger").err


def test_a_copy_of_a_log_needs_no_ledger(bern, tmp_path):
    spend(bern)
    assert command("audit", shutil.copy(bern / "audit.jsonl", tmp_path)).status == 0


def test_the_stored_format_opens(bern):
    shutil.copytree(STORED, bern, dirs_exist_ok=True)
    assert [study["epsilon"] for study in spending(bern)["studies"]] == [1, 0.5]
    with LedgerFile(bern).opened() as ledger:
        study, entry = next(iter(ledger.entries.items()))
        assert ledger.reply(study, entry.kept.requests[0])["sums"].shape == (4,)
    (bern / "budget.sqlite").unlink()
    assert "has spent epsilon 1.14 of 3" in command("audit", bern, "--rebuild-ledger").out
