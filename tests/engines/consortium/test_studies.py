"""Studies as a coordinator and the operators meet them."""

import json
import threading
from datetime import date

import numpy as np
import pytest
from kit.consortium import NEWTON, Members, done
from kit.hospitals import patients
from kit.processes import wait_until
from kit.running import command

from dsml_flower import load_model
from dsml_flower.engines.consortium.status import consortium_status, of_site
from dsml_flower.engines.consortium.tickets import Ticket, place_in
from dsml_flower.site import workspace
from dsml_flower.site.approvals.store import Approvals

NEW = patients(40, 9)


@pytest.mark.parametrize(
    "method",
    [
        pytest.param("newton --cv 3 --site-intercepts", marks=pytest.mark.slow),
        "one-shot-sgd --merge curvature",
        pytest.param("landmark-svm --holdout 0.3", marks=pytest.mark.slow),
        "dsvm --row-free",
        pytest.param("ensemble-svm --kernel linear", marks=pytest.mark.slow),
    ],
)
def test_the_model_is_that_of_a_masked_fit_on_the_files(shared, method, tmp_path):
    flags = ("--label", "label", "--strategy", *method.split())
    report = shared.approved_fit(*flags, "--purpose", method)
    done(
        "fit", *shared.files.values(), *flags, "--masked", "--policy", shared.root / "bern/site.toml", "--out", tmp_path
    )
    expected = load_model(tmp_path / "model.npz").scores(NEW, site="bern")
    assert np.array_equal(load_model(shared.root / "results/model.npz").scores(NEW, site="bern"), expected)
    (folder,) = (shared.root / "bern/studies").glob(f"{date.today()}-{method.split()[0]}*")
    assert np.array_equal(load_model(folder / "model.npz").scores(NEW), expected)
    assert report["masked"] and json.loads((folder / "report.json").read_text())["run"] == report["run"]


@pytest.mark.slow
def test_a_scope_covers_other_models_and_nothing_wider(shared):
    base = (*NEWTON, "--purpose", "scope", "--drop", "ward")
    shared.approved_fit(*base)
    for within in (["--C", "1", "--cv", "3"], ["--drop", "dose"], ["--strategy", "one-shot-sgd"]):
        assert shared.fit(*base, *within).status == 0, within
    wider = [
        [*NEWTON, "--purpose", "scope"],
        [*base, "--purpose", "another"],
        [*base, "--complete-cases"],
        [*base, "--missing", "age=60"],
        [*base, "--positive", "no"],
        [*base, "--distinct-levels", "label"],
        [*base, "--strategy", "landmark-svm"],
    ]
    for flags in wider:
        before = len(shared.audit("oslo"))
        assert "still waiting for approval" in shared.fit(*flags).err, flags
        assert {line["type"] for line in shared.audit("oslo")[before:]} == {"study.Propose"}
    requests = shared.status("oslo")["pending"]
    assert len(requests) == len(wider)
    assert sum("only rows with no missing value" in one["in_brief"]["Study"] for one in requests) == 1
    shared.approve()


def test_a_request_says_all_that_an_officer_signs(shared):
    shared.fit(*NEWTON, "--purpose", "[bold]words\x1b[2J", "--positive", "yes")
    text = done("site", "status", shared.root / "leeds", "--verbose")
    fingerprints = [member.fingerprint for member in shared.register.members().values()]
    told = ["[bold]words\\x1b[2J", "'age', 'dose', 'ward', 'label'", "'yes' against the rest", "can serve it: yes"]
    assert [
        words for words in (*told, *fingerprints, "as a total: \n    - ", "- each numeric") if words not in text
    ] == []
    shared.approve()
    shared.fit("--label", "nothing", "--strategy", "newton")
    (request,) = shared.status("leeds")["pending"]
    assert not request["can_serve"] and "nothing" in request["problems"][0]
    shared.approve()


@pytest.mark.slow
def test_a_no_reaches_the_coordinator_and_a_narrower_study_may_ask_again(shared):
    flags, site = (*NEWTON, "--purpose", "no"), shared.root / "bern"
    shared.fit(*flags)
    id = shared.status("bern")["pending"][0]["id"]
    done("site", "reject", site, id, "--reason", "leave out the ward")
    refused = shared.fit(*flags, wait=60)
    assert refused.status == 1 and f"rejected the request {id}: leave out the ward" in refused.err
    shared.approved_fit(*flags, "--drop", "ward")
    done("site", "revoke", site, shared.status("bern")["approved"][-1]["id"])
    for dropped in ("ward", "ward,dose", "ward,absent"):  # or the answer would show which column exists
        assert "revoked the approval" in shared.fit(*flags, "--drop", dropped, "--C", "2", wait=60).err
    assert command("site", "approve", site, "../site-key").status == 2


@pytest.mark.slow
def test_once_is_one_run_of_one_study(shared):
    flags = (*NEWTON, "--purpose", "once")
    shared.fit(*flags)
    shared.approve("--once")
    assert shared.fit(*flags, "--C", "1").status == 1
    assert shared.fit(*flags).status == 0
    assert "still waiting for approval" in shared.fit(*flags).err
    shared.approve()


def test_a_waiting_study_says_for_whom_and_goes_on_at_the_yes(shared):
    def waits(words):
        wait_until(lambda: words in str(consortium_status(shared.register)["studies"]), words, 20)

    def operators():
        for name, others in (
            ("bern", "sites 'bern', 'leeds', 'oslo'"),
            ("leeds", "sites 'leeds', 'oslo'"),
            ("oslo", "site 'oslo'"),
        ):
            waits(f"Waiting for approval at {others}")
            Approvals(shared.root / name, False).approve(of_site(shared.root / name)["pending"][0]["id"], False, None)
        waits("Waiting for the study 'first'")
        turn.set()

    def first():
        with place_in(shared.folder, Ticket(run="1", purpose="first", asker="a")) as place:
            place.wait_for_turn(["oslo"])
            turn.wait(30)

    turn = threading.Event()
    for work in (first, operators):
        threading.Thread(target=work, daemon=True).start()
    assert shared.fit(*NEWTON, "--purpose", "queue", wait=30).status == 0 and turn.is_set()


def test_a_study_leaves_a_folder_a_page_and_no_table(shared):
    report = shared.approved_fit(*NEWTON, "--purpose", "Folder <b>", "--cv", "3")
    folder = shared.root / "oslo" / "studies" / f"{date.today()}-folder-b"
    own, told = (json.loads((folder / name).read_text()) for name in ("own-results.json", "report.json"))
    assert own["rows"] == own["validation"]["rows"] == sum(own["class_counts"].values()) == 150
    assert told["coefficients"] == report["coefficients"] and len(told["validation"]["sites"]) == 1
    lines = [line for line in shared.audit("oslo") if line["run"] == report["run"] and "data_digest" in line]
    assert len(lines) == report["trips"] and all(line["approval"] and line["asked_by"] for line in lines)
    done("audit", folder, "--out", page := shared.root / "page.html")
    assert (
        "Folder &lt;b&gt;" in page.read_text()
        and "Folder <b>" not in page.read_text()
        and "<b>'" not in page.read_text()
    )
    assert "predicts 'label'" in command("predict", folder / "model.npz", shared.files["oslo"]).err
    wait_until(lambda: (folder / "audit.html").exists(), "the page", 20)
    assert (int(report["run"]), "oslo") not in workspace._workspaces and not list(shared.root.rglob("table-cache*"))


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--strategy", "dsvm"], 1, "allow-rows = false"),
        (["--expected-sites", "bern,oslo"], 1, "min-sites-in-total"),
        (["--expected-sites", "bern,olso"], 2, "Did you mean 'oslo'?"),
        (["--table", "income"], 2, "No site has the table 'income'"),
        (["--sites", "3"], 2, "--sites cannot be combined with --consortium"),
        (["--recode", "pisa:ward:a=b"], 2, "which is no site"),
    ],
)
def test_what_no_approval_could_mend_troubles_no_operator(shared, flags, status, words):
    before = shared.status("bern")["pending"]
    shown = shared.fit(*NEWTON, *flags)
    assert (shown.status, words in shown.err, shared.status("bern")["pending"]) == (status, True, before)


@pytest.mark.slow
def test_tables_and_sites_that_a_study_does_not_name_are_left_alone(tmp_path):
    with Members(tmp_path, {name: patients(100, seed) for seed, name in enumerate("abcd")}) as members:
        for seed, name in enumerate("abcd"):
            members.edit(name, "auto-approve = false", "auto-approve = true")
            members.edit(name, "keep-copies = false", "keep-copies = true")
            if name != "d":
                patients(80, seed + 5).drop(columns="ward").to_csv(tmp_path / name / "income.csv", index=False)
                members.edit(name, "[policy]", '[tables.income]\nfile = "income.csv"\n[policy]')
        assert members.fit(*NEWTON, "--table", "income").status == 0
        assert members.report()["columns"] == ["age", "dose"] and "'d' was not asked" in members.report()["notes"][0]
        assert members.fit(*NEWTON, "--expected-sites", "a,b,c").status == 0
        assert not (tmp_path / "d" / "audit.jsonl").exists()
        (line,) = [one for one in members.audit("a") if "totals.SumColumns" in one["type"] and one["table"] == "data"]
        copies = json.loads((tmp_path / "a" / line["copy"]).read_text())
        (copy,) = [copy for copy in copies if "class_rows" in copy["fields"]]
        assert sum(copy["fields"]["class_rows"]["under_the_mask"][0]) == 100

        members.edit("d", "auto-approve = true", "auto-approve = false")
        assert members.fit(*NEWTON, "--min-sites", "3").status == 0
        assert [one["name"] for one in members.report()["absent"]] == ["d"]
        done("site", "revoke", tmp_path / "b", members.status("b")["approved"][-1]["id"])
        reworded = members.fit(*NEWTON, "--expected-sites", "a,b,c", "--purpose", "in other words")
        assert "site 'b': still waiting" in reworded.err
        members.edit("a", "auto-approve = true", "auto-approve = false")
        assert members.status("a")["approved"] == []


@pytest.mark.slow
def test_a_request_reaches_a_site_that_was_offline_and_fit_needs_no_server(tmp_path):
    with Members(tmp_path, serving=False) as members:
        members.start("bern"), members.start("leeds")
        assert "site 'oslo': it did not connect" in members.fit(*NEWTON).err
        members.host.stop(), members.open_port(), members.start("oslo")
        wait_until(lambda: members.status("oslo")["pending"], "the request", 20)
        members.approve()
        members.host.stop()
        assert members.fit(*NEWTON, wait=20).status == 0


@pytest.mark.slow
def test_a_new_key_voids_the_approvals_that_named_the_old(tmp_path):
    with Members(tmp_path, serving=False) as members:
        for name in members.files:
            members.start(name)
        members.approved_fit(*NEWTON)
        old = members.status("oslo")["fingerprint"]
        members.loops["oslo"].stop(), members.host.stop(), members.open_port()
        wait_until(lambda: not members.status("oslo")["serving"], "the site to stop", 20)
        done("site", "join", members.invite("oslo"), tmp_path / "oslo")
        members.start("oslo")
        assert members.status("oslo")["fingerprint"] == members.register.member("oslo").fingerprint != old
        for name in members.files:
            wait_until(lambda: not members.status(name)["approved"], "the approval to end", 20)  # noqa: B023
            (void,) = members.status(name)["closed"]
            assert void["state"] == "void" and command("site", "approve", tmp_path / name, void["id"]).status == 2
        members.approved_fit(*NEWTON)


def test_a_description_runs_as_any_study_and_ends_at_each_site(shared, tmp_path):
    flags = ("describe", "--by", "ward", "--formula", "~ age + label", "--out", tmp_path)
    asked = (*flags, "--consortium", shared.folder, "--wait", 0)
    assert "still waiting for approval" in command(*asked).err
    request = shared.status("bern")["pending"][-1]
    assert request["can_serve"] and request["columns"] == ["age", "ward", "label"]
    shared.approve()
    done(*asked)
    table = (tmp_path / "table1.csv").read_text()
    done(*flags, *shared.files.values(), "--policy", shared.root / "bern/site.toml")
    assert table == (tmp_path / "table1.csv").read_text()
    (folder,) = (shared.root / "bern/studies").glob("*-a-description-*")
    assert "median (quartiles)" in (folder / "report.html").read_text()


@pytest.mark.slow
def test_a_scope_covers_further_models_but_no_other_rows_and_no_new_arithmetic(shared):
    flags = ("--purpose", "formulas", "--family", "gaussian", "--by-site", "--where", "age > 40", "--formula")
    report = shared.approved_fit(*flags, "age ~ dose*ward")
    assert {row["site"] for row in report["by_site"]} == set(shared.files)
    (folder,) = (shared.root / "bern/studies").glob("*-formulas")
    assert {row["site"] for row in json.loads((folder / "report.json").read_text())["by_site"] if row["estimate"]} == {
        "bern"
    }
    assert shared.fit(*flags, "log(age) ~ spline(dose, 3) + I((dose - 1)^3)", "--se", "robust").status == 0
    for other in (["age ~ dose + label"], ["age ~ dose", "--where", "age > 41"], ["age ~ I(1/(dose - 0.1234)^2)"]):
        assert "still waiting for approval" in shared.fit(*flags, *other).err
    assert "it computes: 'I(1/(dose - 0.1234)^2)'" in done("site", "status", shared.root / "bern", "--verbose")
    shared.approve()


def test_a_saved_model_is_scored_under_an_approval_that_names_it(shared, tmp_path):
    for name in ("newton", "dsvm"):
        done("fit", *shared.files.values(), "--label", "label", "--strategy", name, "--out", tmp_path / name)

    def scored(name):
        where = ("--consortium", shared.root / "hub", "--wait", 0, "--purpose", "scoring")
        return command("evaluate", tmp_path / name, *where, "--out", tmp_path / "found")

    assert "waiting for approval" in scored("newton").err
    (request,) = (one for one in shared.status("oslo")["pending"] if one["purpose"] == "scoring")
    assert request["can_serve"] and "it is logistic" in request["in_words"]["Method"]
    shared.approve("--once")
    assert "waiting for approval" in scored("dsvm").err and "holds training rows" in str(shared.status("oslo"))
    assert scored("newton").status == 0
    done("evaluate", tmp_path / "newton", *shared.files.values(), "--out", tmp_path / "plain")
    found, plain = (json.loads((tmp_path / name / "report.json").read_text()) for name in ("found", "plain"))
    assert found["masked"] and not found["warnings"]
    assert found["validation"]["overall"]["brier"] == pytest.approx(plain["validation"]["overall"]["brier"], abs=1e-9)
    assert [one["auc"] for one in found["validation"]["sites"]] == [one["auc"] for one in plain["validation"]["sites"]]
    shared.approve()
