"""What the coordinator and an operator read while a request waits."""

import threading

from consortium.consortiumkit import NEWTON, Members, done
from deployment.consortium import wait_until

from dsml_flower.consortium import protocol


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
