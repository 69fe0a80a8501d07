"""A consortium of real processes on 127.0.0.1, started by the commands in its two guides."""

import json
import re
import shutil
from contextlib import ExitStack
from pathlib import Path

from dsml_flower.engines.consortium.register import Register
from kit.pages import commands
from kit.paths import ROOT
from kit.processes import free_ports, wait_until
from kit.supernodes import HOSPITALS, Process, environment, replaced, succeeded

COORDINATOR, OPERATOR = ROOT / "docs" / "consortium.md", ROOT / "clients" / "README.md"


class Processes(ExitStack):
    """Only the address, the sites' names and the requests' IDs are replaced."""

    def __init__(self, root, tables):
        super().__init__()
        self.root, self.tables, self.typed, self.sites = root, tables, {}, {}
        self.port, closed = free_ports(2)
        self.env, self.count = environment(root, closed), 0
        self.changes = {"link.example.org:8443": f"127.0.0.1:{self.port}", " ".join(HOSPITALS): " ".join(tables)}

    def __enter__(self):
        try:
            self.follow("Make the consortium")
            self.server = self.begin("Serve")
            self.server.wait_for("Serving the sites")
            self.register = Register(self.root / "coordinator" / "heart")
            for name, table in self.tables.items():
                (self.root / name).mkdir()
                shutil.copy(table, self.root / name / "export.csv")
                shutil.copy(self.root / "coordinator" / "invitations" / f"{name}.invite", self.root / name)
                self.follow("Join", name)
                self.sites[name] = self.begin("Serve", name)
            wait_until(lambda: all(map(self.register.is_online, self.tables)), "the sites")
        except BaseException:
            self.close()
            raise
        return self

    def shell(self, script, who="coordinator"):
        self.count += 1
        (self.root / who).mkdir(exist_ok=True)
        process = Process(["bash", "-ec", script], self.env, self.root / who, self.root / f"{self.count:03}-{who}.log")
        self.callback(process.stop)
        return process

    def step(self, heading, who="coordinator", **more):
        guide, own = (COORDINATOR, {}) if who == "coordinator" else (OPERATOR, {"cleveland": who})
        return replaced(commands(guide, heading), self.changes | own | more)

    def begin(self, heading, who="coordinator", **more):
        script = self.step(heading, who, **more)
        self.typed.setdefault(who, set()).update(re.findall(r"^dsml-flower .*", script, re.M))
        return self.shell(script, who)

    def follow(self, heading, who="coordinator", **more):
        return succeeded(self.begin(heading, who, **more).finish())

    def approve_what_is_printed(self):
        for name, site in self.sites.items():
            site.wait_for("is waiting for approval")
            self.follow("Say yes", name, **{"3ac5cfec": re.findall(r"Request (\w+) is waiting", site.text())[-1]})

    def report(self):
        return json.loads((self.root / "coordinator" / "results" / "report.json").read_text())


def status_of(process, key):
    (pid,) = [pid for pid, line in process.members().items() if "python" in line.partition("\0")[0]]
    return int(re.search(rf"{key}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
