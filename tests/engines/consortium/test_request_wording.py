"""What the coordinator and an operator read while a request waits."""

import re
import threading

from kit.consortium import NEWTON, Members, done
from kit.hospitals import hospitals, write_sites
from kit.processes import wait_until

from dsml_flower.engines.consortium import protocol


def test_a_busy_site_is_not_said_to_be_offline_and_its_request_reads_well(tmp_path, monkeypatch):
    monkeypatch.setattr(protocol, "BEAT_SECONDS", 0.5)
    has_read = threading.Event()
    with Members(tmp_path) as members:
        open_site = members.loops["bern"]._open_site

        def open_slowly():
            has_read.wait(60)
            return open_site()

        monkeypatch.setattr(members.loops["bern"], "_open_site", open_slowly)
        told = members.fit(*NEWTON).err
        has_read.set()
        assert "is online, but did not answer" in told
        assert "did not connect" not in told
        wait_until(lambda: members.status("leeds")["pending"], "the request", 20)
        assert "\"A model of 'label'\"" in done("site", "status", tmp_path / "leeds")


def test_joining_warns_once_of_a_column_that_may_name_the_patient(tmp_path):
    visits = tmp_path / "visits.csv"
    rows = [f"P{number:03},{30 + number},2024-01-{10 + visit}" for number in range(40) for visit in range(3)]
    visits.write_text("\n".join(["patient,age,seen", *rows]))
    with Members(tmp_path, tables={}) as members:
        shown = done("site", "join", members.invite("bern"), tmp_path / "bern", "--data", f"visits={visits}")
    (warning,) = [line for line in shown.splitlines() if "'patient'" in line]
    assert 'patient = "patient" under [tables.visits]' in warning and "--patient" in warning
    assert not re.search("--(group|categorical|numeric)", warning)


def test_audit_and_check_give_a_few_plain_kinds_and_the_rest_on_demand(tmp_path):
    files = write_sites(tmp_path, hospitals())
    study = (*files, *NEWTON, "--masked")
    done("fit", *study, "--audit", tmp_path / "audit", "--out", tmp_path / "results")
    for arguments in (("check", *study), ("audit", tmp_path / "audit" / "bern")):
        totals, alone = [line for line in done(*arguments).splitlines() if line.startswith("Learnt")]
        assert "sums that fit a model" in totals and "sums" not in alone
        assert (totals + alone).count(";") <= 5 and "Hessian" not in totals
        assert "Hessian" in done(*arguments, "--verbose")
