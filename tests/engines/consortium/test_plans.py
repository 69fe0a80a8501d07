"""`plan --consortium`, at real sites on 127.0.0.1 under the kit's policy."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from kit.consortium import Members, done
from kit.consortium_plans import approve_the_request, run_approved_plan, run_plan, waiting_ids
from kit.hospitals import hospitals
from kit.paths import KIT_POLICY, ROOT, STORED
from kit.processes import wait_until

from dsml_flower.engines.consortium.known_columns import KnownColumns
from dsml_flower.engines.consortium.register import Register
from dsml_flower.engines.consortium.shared_parcels import packed, unpacked
from dsml_flower.protocol.messages import Fellow, Header, Proposal
from dsml_flower.support.errors import InputError
from dsml_flower.tables.options import ColumnOptions

PAPER = """
title = "Dose and outcome"
purpose = "A paper"
where = "age >= 40"

[describe.table1]
by = "label"
formula = "~ age + dose + ward"

[fit.main]
formula = "label ~ age + dose + ward"

[fit.pressure]
formula = "bp ~ age"

[evaluate.late]
model = "main"
where = "year == 2021"
"""


@pytest.fixture
def members(tmp_path, monkeypatch):
    from dsml_flower.analyses.plan.manuscript import writing

    monkeypatch.setattr(writing, "write_paper", lambda paper, folder: _empty_manuscript(folder))
    tables = hospitals((220, 190, 250))
    random = np.random.default_rng(25)
    for frame in tables.values():
        frame["bp"] = (120 + frame["age"] / 3 + random.normal(0, 9, len(frame))).round(1)
        frame["year"] = random.choice([2020, 2021], len(frame))
        frame["unit"] = "usual"
    tables["oslo"].loc[:1, ["unit", "dose"]] = ["rare", 0.5]
    with Members(tmp_path, tables) as members:
        yield members


def _empty_manuscript(folder):
    """Drawing it would take most of these tests' time."""
    (folder / "manuscript.docx").write_bytes(b"")
    return ["manuscript.docx"]


def written(members, text):
    path = members.root / "plan.toml"
    path.write_text(text)
    return path


def estimates(folder):
    return [row["estimate"] for row in json.loads((folder / "report.json").read_text())["coefficients"]]


def kinds_sent(members, site):
    return {kind for line in members.audit(site) for kind in line.get("discloses", ())}


def test_a_shared_parcel_gives_its_messages_back_or_is_refused():
    body = packed(7, [b"first", b"", b"third"])
    assert unpacked(body) == (7, [b"first", b"", b"third"])
    for damaged in (body[:-1], body + b"!", body[:12], b"other"):
        with pytest.raises(ValueError, match="message"):
            unpacked(damaged)


@pytest.mark.slow
def test_one_approval_runs_a_whole_plan_though_its_coordinator_is_killed(members):
    plan = written(members, PAPER)
    out = members.root / "paper"
    assert "still waiting for approval" in run_plan(members, plan, out).err
    (request,) = members.status("oslo")["pending"]
    assert [analysis["name"] for analysis in request["analyses"]] == ["table1", "main", "pressure", "late"]
    assert request["can_serve"] and "coordinator's word" in request["in_brief"]["A yes covers"]
    assert approve_the_request(members) == request["id"]

    # A process of its own has none of the sites' handlers, and can be killed.
    command = [sys.executable, "-m", "dsml_flower", "plan", plan, "--consortium", members.folder, "--out", out]
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(ROOT)}) as process:
        try:
            log = members.root / "oslo" / "audit.jsonl"
            wait_until(lambda: log.read_text().count("cohorts.Remember") >= 2 or process.poll() is not None, "a fit")
            assert process.poll() is None
        finally:
            process.kill()
    shown = run_plan(members, plan, out)
    assert shown.status == 0, shown.err

    files = [f"{name}={file}" for name, file in members.files.items()]
    done("plan", plan, *files, "--policy", KIT_POLICY, "--out", members.root / "rehearsal")
    for name in ("main", "pressure"):
        assert estimates(out / name) == pytest.approx(estimates(members.root / "rehearsal" / name), abs=1e-9)
    shared = {path.parent.name.split("-")[5] for path in (members.root / "oslo" / "studies").glob("*/report.json")}
    assert shared == {"table1", "main", "pressure", "late"}
    assert "pressure" in done("audit", members.root / "oslo")

    fewer = PAPER.replace("Dose and outcome", "Another title").replace('[fit.pressure]\nformula = "bp ~ age"', "")
    shown = run_plan(members, written(members, fewer), out)
    assert shown.status == 0, shown.err
    assert len(list((members.root / "oslo" / "approvals").glob("*.json"))) == 1


@pytest.mark.slow
def test_faults_are_found_by_name_before_any_figure_leaves(members):
    out = members.root / "paper"
    sound = '[fit.main]\nformula = "label ~ age"\n'
    rows = '[fit.svm]\nlabel = "label"\nstrategy = "dsvm"\n[fit.pair]\nformula = "label ~ ward"\n'
    shown = run_plan(members, written(members, sound + rows + 'recode = ["rome:ward:a=b"]'), out)
    assert "[fit.svm]: dsvm sends training rows" in shown.err and "[fit.pair]: `recode` names 'rome'" in shown.err
    assert not (members.root / "oslo" / "audit.jsonl").exists()

    plan = written(members, sound + '[evaluate.late]\nmodel = "main"\nwhere = "yaer == 2021"')
    run_plan(members, plan, out)
    (request,) = members.status("oslo")["pending"]
    assert request["in_brief"]["Reasons for a no"].startswith("'late': Your site would refuse it")
    approve_the_request(members)
    shown = run_plan(members, plan, out)
    assert shown.status == 2 and "[evaluate.late]" in shown.err and "'yaer'" in shown.err
    assert kinds_sent(members, "oslo") == {"names"}


@pytest.mark.slow
def test_a_near_analysis_is_asked_for_again_and_costs_no_other(members):
    out = members.root / "paper"
    plan = written(
        members,
        '[fit.all]\nformula = "label ~ age"\n[fit.nearly]\nformula = "label ~ age"\nwhere = "unit != \'rare\'"\n'
        '[fit.last]\nformula = "label ~ age + ward"',
    )
    run_plan(members, plan, out)
    (request,) = members.status("oslo")["pending"]
    words = request["in_brief"]["Earlier studies"]
    assert words == "'nearly': Among your patients, it is within a few of this plan's 'all'."
    assert not (members.root / "oslo" / "cohorts.sqlite").exists()
    approve_the_request(members)

    shown = run_plan(members, plan, out)
    assert shown.status == 1 and "[fit.nearly]" in shown.err and "2 of 3 are saved" in shown.err
    (again,) = members.status("oslo")["pending"]
    assert again["near"] and [analysis["name"] for analysis in again["analyses"]] == ["nearly"]
    assert waiting_ids(members, "bern") == [again["id"]]
    assert "Kept all, last" in run_approved_plan(members, plan, out).out


@pytest.mark.slow
def test_a_column_that_no_site_had_is_refused_before_any_is_asked_again(members):
    out = members.root / "paper"
    sound = '[describe.all]\n[fit.main]\nformula = "label ~ age"\n[evaluate.late]\nmodel = "main"\n'
    sound += '[evaluate.twin]\nmodel = "main"\n'
    run_plan(members, written(members, sound), out)
    approve_the_request(members, once=True)
    shown = run_plan(members, written(members, sound), out)
    assert shown.status == 0 and "[evaluate.twin] has just the settings of [evaluate.late]" in shown.out, shown.err
    folders = list((members.root / "oslo" / "studies").iterdir())
    assert sorted(folder.name.split("-")[-1] for folder in folders) == ["all", "late", "main", "twin"]
    assert all((folder / "report.json").exists() for folder in folders)
    assert "stopped" not in done("audit", members.root / "oslo")

    plan = written(members, sound + '[fit.more]\nformula = "label ~ age + dosse"')
    shown = run_plan(members, plan, out)
    assert shown.status == 2 and "1 problem" in shown.err
    assert "[fit.more]: there was no column 'dosse'" in shown.err and "Did you mean 'dose'?" in shown.err
    assert not waiting_ids(members, "oslo")

    (members.folder / "columns.json").unlink()
    assert "still waiting for approval" in run_plan(members, plan, out).err
    approve_the_request(members)
    assert run_plan(members, plan, out).err.startswith("Error: [fit.more]: ")


@pytest.mark.slow
def test_an_edit_takes_the_place_of_a_waiting_request_and_a_yes_stays(members):
    out = members.root / "paper"
    opening = 'impute = 2\n[fit.main]\nformula = "label ~ age"\n[fit.more]\n'
    run_plan(members, written(members, opening + 'formula = "label ~ age + wieght"'), out)
    (first,) = members.status("oslo")["pending"]
    assert first["in_brief"]["Reasons for a no"].startswith("'more': Your table has no values of 'wieght'.")
    assert "nly rows with a value of 'label'" in first["in_brief"]["Cohort"]
    members.approve(at=["bern"])

    plan = written(members, opening + 'formula = "label ~ age + dose"')
    run_plan(members, plan, out)
    (second,) = waiting_ids(members, "oslo")
    assert second != first["id"] and waiting_ids(members, "bern") == [second]
    assert [path.stem for path in (members.folder / "requests").glob("*.json")] == [second]
    (at_bern,) = members.status("bern")["pending"]
    assert [analysis["approved_by"] for analysis in at_bern["analyses"]] == [first["id"], None]
    run_plan(members, plan, members.root / "another paper", "--purpose", "Another")
    assert len(waiting_ids(members, "oslo")) == 2


def test_a_stored_list_of_columns_opens(tmp_path):
    register = Register.create(tmp_path / "group", "127.0.0.1:8443", None, None)
    shutil.copy(STORED / "7" / "consortium" / "columns.json", register.folder)
    proposal = Proposal(fellows=(Fellow("oslo", 2 * "0123456789abcdef"),))
    header = Header(options=ColumnOptions(formula="label ~ age + dosse"), proposal=proposal)
    with pytest.raises(InputError, match=r"no column 'dosse' at site 'oslo' on 2027-01-01.*'dose'"):
        KnownColumns(register).require(header)
