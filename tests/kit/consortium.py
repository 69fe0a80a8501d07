"""A consortium on 127.0.0.1 in this process: real TLS, real commands, and a thread for each site."""

import json
import threading
from contextlib import ExitStack, closing
from dataclasses import replace
from importlib.metadata import version

import pytest

from dsml_flower.engines.consortium import protocol
from dsml_flower.engines.consortium.register import Register
from kit.hospitals import hospitals, write_sites
from kit.processes import free_ports, wait_until
from kit.running import audit_lines, command

# Tests in other folders import this file, and also run on the oldest Flower, which brings no HTTP libraries.
HAS_EXTRA = version("flwr").startswith(f"{protocol.FLOWER}.")
if HAS_EXTRA:
    from dsml_flower.engines.consortium.connection import Connection, Membership
    from dsml_flower.engines.consortium.hosting import Host
    from dsml_flower.engines.consortium.site_loop import SiteLoop

NEWTON = ("--label", "label", "--strategy", "newton")


def done(*arguments):
    shown = command(*arguments)
    assert shown.status == 0, shown.err
    return shown.out


class Members(ExitStack):
    def __init__(self, root, tables=None, serving=True):
        if not HAS_EXTRA:
            pytest.skip("needs the 'consortium' extra")
        super().__init__()
        self.root, self.folder, self.port, self.loops = root, root / "hub", free_ports(1)[0], {}
        self.files = {path.stem: path for path in write_sites(root, hospitals() if tables is None else tables)}
        done("consortium", "init", self.folder, "--address", f"127.0.0.1:{self.port}")
        self.register = Register(self.folder)
        self.open_port()
        self.callback(lambda: self.host.stop())
        for name, file in self.files.items():
            done("site", "join", self.invite(name), root / name, "--data", file)
            if serving:
                self.start(name)

    def open_port(self):
        self.host = Host.if_free(self.register)

    def invite(self, name, *flags):
        done("consortium", "invite", self.folder, name, "--out", self.root, *flags)
        return self.root / f"{name}.invite"

    def start(self, name):
        self.loops[name] = loop = SiteLoop(self.root / name, lambda request: None)
        self.callback(loop.stop)
        threading.Thread(target=loop.serve, daemon=True).start()
        wait_until(lambda: self.register.is_online(name), name, 20)

    def connection(self, name, **changes):
        return self.enter_context(closing(Connection(replace(Membership.read(self.root / name), **changes))))

    def edit(self, name, old, new):
        path, before = self.root / name / "site.toml", self.register.seen(name).presence
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))
        wait_until(lambda: self.register.seen(name).presence != before, "the news", 20)

    def fit(self, *flags, wait=0):
        return command("fit", "--consortium", self.folder, "--out", self.root / "results", "--wait", wait, *flags)

    def report(self):
        return json.loads((self.root / "results" / "report.json").read_text())

    def status(self, name):
        return json.loads(done("site", "status", self.root / name, "--json"))

    def approve(self, *flags, at=None):
        for name in at or self.files:
            for request in self.status(name)["pending"]:
                done("site", "approve", self.root / name, request["id"], *flags)

    def approved_fit(self, *flags):
        assert "still waiting for approval" in self.fit(*flags).err
        self.approve()
        shown = self.fit(*flags)
        assert shown.status == 0, shown.err
        return self.report()

    def audit(self, name):
        return audit_lines(self.root / name)
