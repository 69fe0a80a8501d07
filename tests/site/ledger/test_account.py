"""What a study is charged, and when it is given a stored reply."""

import os
import stat
from dataclasses import replace

import pytest
from kit.ledgers import DELTA, opened, spend, spending, write_site

from dsml_flower.disclosure.budget import largest_epsilon
from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.privacy.accounting import rho_for
from dsml_flower.disclosure.rule import Refusal
from dsml_flower.protocol.messages import Header
from dsml_flower.site import workspace
from dsml_flower.site.ledger import account
from dsml_flower.site.site import Call, Site
from dsml_flower.site.site_file import read_policy
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.tables.options import ColumnOptions

RHO = rho_for(1.0, DELTA)


@pytest.fixture
def bern(tmp_path):
    return write_site(tmp_path / "bern")


def export_anew(folder):
    later = (folder / "data.csv").stat().st_mtime + 1
    os.utime(folder / "data.csv", (later, later))


def test_the_first_reply_charges_the_whole_study_and_an_opening_nothing(bern):
    run = opened([bern])
    assert not (bern / "budget.sqlite").exists()
    run.ask(bern)
    assert (spending(bern)["rho"], spending(bern)["epsilon_spent"]) == (RHO, 1)
    assert stat.S_IMODE((bern / "budget.sqlite").stat().st_mode) == 0o600
    for step in (1, 2, 3):
        run.ask(bern, step)
    assert spending(bern)["rho"] == RHO
    with pytest.raises(Refusal, match="asks for more than"):
        run.ask(bern, 4, share=1e-6)


def test_studies_add_up_in_rho_until_the_cap(bern):
    write_site(bern, "max-epsilon = 2")
    for settings in "abc":
        spend(bern, settings)
    # dp-accounting's Renyi accountant gives 1.80641 for three of these, and 2.11 for four. What is shown is rounded up.
    assert spending(bern)["epsilon_spent"] == 1.81
    with pytest.raises(Refusal, match=r"max-epsilon = 2.*epsilon 2.12 .*most that is left"):
        opened([bern], "d")
    left = spending(bern)["largest_epsilon_left"]
    with pytest.raises(Refusal):
        opened([bern], "d", left + 0.001)
    spend(bern, "d", left)
    assert spending(bern)["epsilon_spent"] == 2


@pytest.mark.parametrize("epsilon", [0.1, 1, 3, 25])
def test_a_whole_budget_is_left_at_first(epsilon):
    assert largest_epsilon(0, DELTA, Policy(max_epsilon=epsilon)) == epsilon


def test_of_two_open_studies_the_first_to_be_charged_runs_to_its_end(bern):
    write_site(bern, "max-epsilon = 1")
    first, second = opened([bern], "a"), opened([bern], "b")
    first.ask(bern)
    with pytest.raises(Refusal, match="Nothing is left"):
        second.ask(bern)
    write_site(bern, "max-epsilon = 0.1")
    first.ask(bern, 1)
    assert [study["replies"] for study in spending(bern)["studies"]] == [2]


def test_a_repeat_is_free_even_when_nothing_is_left_and_goes_on_where_it_stopped(tmp_path):
    bern, oslo = (write_site(tmp_path / name, "max-epsilon = 1") for name in ("bern", "oslo"))
    first = opened([bern, oslo])
    replies = [first.ask(bern), first.ask(oslo), first.ask(bern, 1)]
    assert first.ask(bern) == replies[0]
    again = opened([bern, oslo])
    assert again.is_repeat and again.roster == first.roster
    assert [again.ask(bern), again.ask(oslo), again.ask(bern, 1)] == replies
    again.ask(oslo, 1)
    assert spending(bern)["rho"] == spending(oslo)["rho"] == RHO


@pytest.mark.parametrize("change", ["export", "key", "one more site", "one site fewer", "recode"])
def test_after_a_change_at_one_site_every_site_draws_anew(tmp_path, change):
    sites = [write_site(tmp_path / name) for name in ("bern", "oslo")]
    bern, oslo = sites
    first = opened(sites)
    reply = first.ask(bern)
    first.ask(oslo)
    if change == "export":
        export_anew(oslo)
    elif change == "key":
        (oslo / "site-key.json").unlink()
    elif change == "recode":
        (oslo / "site.toml").write_text((oslo / "site.toml").read_text().replace("[policy]", 'missing = ["9"]'))
    elif change == "one more site":
        sites.append(write_site(tmp_path / "rome"))
    else:
        sites.pop()
    again = opened(sites)
    assert not again.is_repeat and again.ask(bern) != reply
    assert spending(bern)["rho"] == 2 * RHO


def test_nothing_is_spent_if_a_site_could_only_repeat(tmp_path):
    bern, oslo = write_site(tmp_path / "bern", "max-epsilon = 1"), write_site(tmp_path / "oslo")
    spend(bern)
    with pytest.raises(RunError, match=r"At site 'bern'.*Nothing is left"):
        opened([bern, oslo])
    assert spending(oslo)["studies"] == []


def test_no_stored_share_stands_beside_a_new_one(tmp_path):
    bern, oslo = (write_site(tmp_path / name) for name in ("bern", "oslo"))
    first = opened([bern, oslo])
    first.ask(bern)
    first.ask(oslo)
    for name in ("budget.sqlite", "audit.jsonl", "audit.head"):
        (oslo / name).unlink()
    again = opened([bern, oslo])
    with pytest.raises(Refusal, match="stored no study"):
        again._replace(roster=first.roster).ask(oslo)
    with pytest.raises(Refusal, match="stored no study"):
        again._replace(roster=(first.roster[0], again.roster[1])).ask(bern)


def test_a_new_export_stops_a_study_that_has_begun(bern):
    run = opened([bern])
    run.ask(bern)
    export_anew(bern)
    with pytest.raises(Refusal, match="exported anew"):
        run.ask(bern)


def test_an_offer_does_not_depend_on_the_patients(bern):
    run = opened([bern])
    run.ask(bern)
    offer = run.account(bern).offer(run.terms)
    before = (bern / "data.csv").stat()
    (bern / "data.csv").write_text("age,label\n50,1\n99,0\n")
    os.utime(bern / "data.csv", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert offer.stored and run.account(bern).offer(run.terms) == offer


@pytest.mark.parametrize(
    ("tables", "shares_the_budget"),
    [
        ({"new": "heart.csv"}, True),
        ({"heart": "moved.csv"}, True),
        ({"new": "moved.csv"}, True),
        ({"heart": "heart.csv", "new": "heart.csv"}, True),
        ({"heart": "heart.csv", "new": "soft.csv"}, True),
        ({"heart": "heart.csv", "new": "hard.csv"}, True),
        ({"heart": "heart.csv", "new": "lungs.csv"}, False),
    ],
)
def test_a_new_name_or_path_gives_no_new_budget(bern, tables, shares_the_budget):
    spend(write_site(bern, tables={"heart": "heart.csv"}))
    (bern / "soft.csv").symlink_to("heart.csv")
    (bern / "hard.csv").hardlink_to(bern / "heart.csv")
    write_site(bern, tables=tables)
    assert spending(bern, list(tables)[-1])["rho"] == (RHO if shares_the_budget else 0)


def test_a_table_keeps_what_it_took_over_when_the_old_name_returns(bern):
    spend(write_site(bern, tables={"heart": "heart.csv"}))
    spend(write_site(bern, tables={"new": "moved.csv"}), "second")
    write_site(bern, tables={"new": "moved.csv", "heart": "other.csv"})
    assert spending(bern, "new")["rho"] == 2 * RHO


def test_old_replies_are_dropped_and_never_drawn_again(bern, monkeypatch):
    monkeypatch.setattr(account, "MAX_STUDIES_KEPT", 1)
    first = opened([bern], "a")
    first.ask(bern)
    spend(bern, "b")
    assert opened([bern], "a").is_repeat  # It may still be running.
    monkeypatch.setattr(account, "RUNNING_SECONDS", 0)
    spend(bern, "c")
    assert [study["repeatable"] for study in spending(bern)["studies"]] == [False, False, True]
    assert spending(bern)["rho"] == pytest.approx(3 * RHO) and not opened([bern], "a").is_repeat
    with pytest.raises(Refusal, match="no longer has"):
        first.ask(bern)


def test_only_a_simulated_site_may_do_without_a_folder(bern):
    site = Site(name="bern", load=None, policy=Policy(), secret=bytes(32))
    call = Call(site, 1, Header(options=ColumnOptions()))
    with pytest.raises(Refusal, match="no folder"):
        account.account_of(call)
    call = call._replace(site=replace(site, simulated=True))
    store = account.account_of(call).store
    workspace.release(call.run, "bern")  # as after an error
    assert account.account_of(call).store is store


@pytest.mark.parametrize(
    "line",
    [
        "max-epsilon = 0",
        "max-epsilon = nan",
        "max-epsilon = true",
        "max-delta = 0",
        "max-delta = 1",
        "require-noise = 2",
    ],
)
def test_a_limit_that_makes_no_sense_is_refused(bern, line):
    with pytest.raises(InputError, match=line.split()[0]):
        read_policy(write_site(bern, line) / "site.toml")
