"""A folder or an output that cannot be written is named, to whoever can mend it.

Permissions do not bind root, so a process here is given a limit of 0 bytes a file, which is how a full disk feels.
"""

import os
import resource
import subprocess
import sys

import pytest
from kit.consortium import NEWTON, Members, done
from kit.hospitals import patients
from kit.processes import wait_until
from kit.running import command

from dsml_flower.engines.consortium.connection import NoContact
from dsml_flower.engines.consortium.protocol import PRESENCE
from dsml_flower.engines.consortium.site_loop import SiteLoop

HELLO = b'{"release": "0"}'


@pytest.fixture
def members(tmp_path):
    with Members(tmp_path, {"a": patients()}, serving=False) as members:
        yield members


def start(members, *arguments, **streams):
    process = subprocess.Popen([sys.executable, "-m", "dsml_flower", *arguments], text=True, **streams)
    members.enter_context(process)
    members.callback(process.kill)
    return process


def fill_disk(process, full=True):
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (0 if full else -1, -1))


def told(members):
    with pytest.raises(NoContact) as failure:
        members.connection("a").call(PRESENCE, HELLO)
    return str(failure.value)


def test_a_coordinator_says_that_it_cannot_use_its_folder_and_recovers(members, caplog):
    seen = members.folder / "seen" / "a.json"
    seen.unlink(), seen.symlink_to(seen)
    assert ["cannot read or write its own folder" in told(members) for _ in range(2)] == [True, True]
    (complaint,) = [record.getMessage() for record in caplog.records if record.levelname == "ERROR"]
    assert "cannot use its folder" in complaint and str(seen) in complaint
    for arguments in (("consortium", "serve"), ("fit", *NEWTON, "--out", members.root / "out", "--consortium")):
        shown = command(*arguments, members.folder)
        assert shown.status == 2 and "cannot use its folder" in shown.err
    seen.unlink()
    assert b"running" in members.connection("a").call(PRESENCE, HELLO)[0]


def test_any_other_failure_of_the_coordinator_is_not_blamed_on_the_release(members, monkeypatch):
    monkeypatch.setattr(members.host._hub.register, "hear", lambda *_: 1 / 0)
    assert "has failed (status 500)" in told(members)


def test_a_site_that_cannot_start_tells_its_operator_and_the_coordinator(members):
    (log := members.root / "a" / "audit.jsonl").symlink_to(log)
    shown = command("site", "serve", members.root / "a")
    assert shown.status == 2 and "cannot write its folder" in shown.err and str(log) in shown.err
    assert "its folder cannot be written" in done("consortium", "status", members.folder)


def test_a_site_whose_second_thread_ends_says_why(members, monkeypatch):
    monkeypatch.setattr(SiteLoop, "_presence", lambda self: sys.exit("the cause"))
    with pytest.raises(RuntimeError, match="no longer call") as failure:
        SiteLoop(members.root / "a", print).serve()
    assert str(failure.value.__cause__) == "the cause"


@pytest.mark.slow
def test_a_coordinator_outlives_a_full_disk(members):
    members.host.stop()
    server = start(members, "consortium", "serve", members.folder, stdout=subprocess.PIPE)
    assert "Serving the sites" in server.stdout.readline()
    fill_disk(server)
    assert "cannot read or write its own folder" in told(members)
    assert "cannot use its folder" in server.stdout.readline()
    fill_disk(server, False)
    assert b"running" in members.connection("a").call(PRESENCE, HELLO)[0]


@pytest.mark.slow
@pytest.mark.parametrize("output", ["a file", "a closed pipe", "a file, and errors too"])
def test_a_site_outlives_a_full_disk_under_its_folder_and_its_output(members, output):
    settings = members.root / "a" / "site.toml"
    settings.write_text(settings.read_text().replace("min-sites-in-total = 3", "min-sites-in-total = 1"))
    if output == "a closed pipe":
        reader, stdout = os.pipe()
        os.close(reader)
    else:
        stdout = os.open(members.root / "site.log", os.O_WRONLY | os.O_CREAT)
    stderr = stdout if output.endswith("too") else subprocess.PIPE
    site = start(members, "site", "serve", members.root / "a", stdout=stdout, stderr=stderr)
    os.close(stdout)
    wait_until(lambda: members.register.is_online("a"), "the site", 60)
    fill_disk(site)
    assert "its audit log cannot be written" in members.fit(*NEWTON, wait=60).err
    fill_disk(site, False)
    members.approved_fit(*NEWTON)
    site.terminate()
    errors = site.communicate(timeout=60)[1]
    assert errors is None or ("standard output cannot be written" in errors and "Cannot write" in errors)
