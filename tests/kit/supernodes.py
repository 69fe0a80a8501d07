"""A real federation on 127.0.0.1, started by the commands in the guides and the files in the kit.

Only paths, addresses and the sites' names are replaced. Installing, making the user and `systemctl` are left out: the
unit's own command and environment are run directly.
"""

import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sysconfig
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from kit.pages import commands
from kit.paths import DEPLOYMENT, ROOT
from kit.processes import free_ports, wait_until
from kit.running import audit_lines

GUIDE = ROOT / "docs" / "deployment.md"
HOSPITALS = ("cleveland", "hungarian", "switzerland", "va")
SCRIPTS = sysconfig.get_path("scripts")
MISSING_TOOLS = [
    tool for tool in ("nginx", "openssl", "ssh-keygen") if not shutil.which(tool, path=f"{os.defpath}:/usr/sbin")
]


class Done(NamedTuple):
    status: int
    text: str
    seconds: float


def unit_settings(key: str) -> list[str]:
    text = (DEPLOYMENT / "dsml-flower-site.service").read_text().replace("\\\n", " ")
    return [word for value in re.findall(rf"^{key}=(.*)$", text, re.M) for word in shlex.split(value)]


def replaced(text: str, changes: Mapping[str, object]) -> str:
    return re.sub("|".join(map(re.escape, changes)), lambda found: str(changes[found[0]]), text)


def accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def environment(home: Path, closed_port: int) -> dict[str, str]:
    """Nothing of the caller's but the path, and nowhere but this machine for Flower to call."""
    return {
        "PATH": f"{SCRIPTS}:{os.defpath}",
        "HOME": str(home),
        "FLWR_HOME": str(home / "flwr"),
        "LANG": "C.UTF-8",
        "PYTHONUNBUFFERED": "1",
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
        "FLWR_SUPERGRID_ADDRESS": f"127.0.0.1:{closed_port}",
        "FLWR_SUPERGRID_API_URL": f"http://127.0.0.1:{closed_port}",
    } | {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}


class Process:
    """A command in a session of its own, so that its helpers can be found and stopped with it."""

    def __init__(self, command: list[str], env: dict[str, str], folder: Path, log: Path) -> None:
        self.log, self.began = log, time.monotonic()
        with log.open("wb") as out:
            self.child = subprocess.Popen(
                command,
                env=env,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=out,
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job would ignore it
            )

    def text(self) -> str:
        return re.sub(r"\x1b\[[0-9;]*m", "", self.log.read_text(errors="replace"))

    def wait_for(self, words: str, times: int = 1) -> None:
        with suppress(TimeoutError):
            wait_until(lambda: self.text().count(words) >= times or self.child.poll() is not None, words)
        assert self.text().count(words) >= times, f"{words!r} is not in {self.log}:\n{self.text()}"

    def members(self) -> dict[int, str]:
        """The living processes of its session, with their command lines."""
        found = {}
        for entry in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if os.getsid(int(entry.name)) == self.child.pid and (line := (entry / "cmdline").read_bytes()):
                    found[int(entry.name)] = line.decode(errors="replace")
        return found

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        """As systemd does it: the signal to every process, then SIGKILL to those that stay."""
        for sent in (how, signal.SIGKILL):
            for pid in self.members():
                with suppress(ProcessLookupError):
                    os.kill(pid, sent)
            with suppress(TimeoutError):
                wait_until(lambda: not self.members(), "processes to end", 15)
        self.child.wait()

    def finish(self, seconds: float = 300) -> Done:
        try:
            status = self.child.wait(seconds)
        finally:
            self.stop()
        return Done(status, self.text(), time.monotonic() - self.began)


class Site:
    """An operator's machine: a folder that stands for its root."""

    def __init__(self, consortium: "Consortium", name: str, data: Path, port: int) -> None:
        self.consortium, self.name, self.home = consortium, name, consortium.root / name
        self.settings, self.data = self.home / "etc" / "site.toml", self.home / "srv" / "data.csv"
        self.out = self.home / "out"
        self.changes = {
            "/opt/dsml-flower/bin": SCRIPTS,
            "/etc/dsml-flower": self.settings.parent,
            "/srv/dsml-flower": self.data.parent,
            "/var/lib/dsml-flower": self.out,
            "/var/cache/dsml-flower/numba": consortium.env["NUMBA_CACHE_DIR"],  # compile once, not at each site
            "/var/cache/dsml-flower": self.home / "cache",
            "link.example.org:8443": f"127.0.0.1:{consortium.proxy_port}",
            "9094": port,
            "cleveland": name,
        }
        self.env = environment(self.home, consortium.closed_port)
        self.home.mkdir()
        shutil.copy(data, self.home / "export.csv")
        shutil.copy(consortium.folder / "keys" / "ca.pem", self.home)
        self.follow("Put the files in place")
        self.settings.write_text(replaced(self.settings.read_text(), self.changes))
        shutil.copy(self.settings.with_name("node-key.pub"), consortium.folder / "keys" / f"{name}.pub")

    def follow(self, heading: str) -> str:
        script = replaced(commands(GUIDE, heading), self.changes)
        return succeeded(self.consortium.spawn(self.name, ["bash", "-ec", script], self.env, ROOT).finish())

    def start(self, **more: str) -> None:
        unit = dict(replaced(word, self.changes).split("=", 1) for word in unit_settings("Environment"))
        command = [replaced(word, self.changes) for word in unit_settings("ExecStart")]
        self.node = self.consortium.spawn(f"{self.name}-node", command, self.env | unit | more, self.home)

    def connect(self, **more: str) -> None:
        self.start(**more)
        self.node.wait_for("SuperNode ID")

    @contextmanager
    def edited(self, old: str, new: str) -> Iterator[None]:
        before = self.settings.read_text()
        assert old in before
        self.settings.write_text(before.replace(old, new))
        try:
            yield
        finally:
            self.settings.write_text(before)

    def audit(self, run: str) -> list[dict[str, Any]]:
        return [line for line in audit_lines(self.out) if line["run"] == run]


class Consortium:
    """The coordinator's machine and the sites'. Leaving the `with` block stops every process."""

    def __init__(self, root: Path, tables: Mapping[str, Path]) -> None:
        self.root, self.tables, self.folder = root, tables, root / "coordinator" / "consortium"
        self.link_port, self.proxy_port, self.closed_port, *self.node_ports = free_ports(3 + len(tables))
        self.env = environment(self.folder.parent, self.closed_port) | {"NUMBA_CACHE_DIR": str(root / "numba")}
        self.changes = {
            "~/consortium/venv/bin": SCRIPTS,
            "DNS:link.example.org,": "",
            "0.0.0.0:8443": f"127.0.0.1:{self.proxy_port}",
            "8000": self.link_port,
            " ".join(HOSPITALS): " ".join(tables),
            ",".join(HOSPITALS): ",".join(tables),
        }
        self.processes: list[Process] = []

    def __enter__(self) -> "Consortium":
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for process in reversed(self.processes):  # nodes first, so that they can sign off
            if process.child.returncode is None:
                process.stop()

    def _start(self) -> None:
        self.folder.mkdir(parents=True)
        proxy = replaced((DEPLOYMENT / "nginx.conf").read_text(), self.changes)
        assert re.findall(r"^\s*listen (\S+)", proxy, re.M) == [f"127.0.0.1:{self.proxy_port}"]
        (self.folder / "nginx.conf").write_text(proxy)
        self.follow("Make the certificates and name the connection")
        self.link = self.begin(self.step("Start the SuperLink"), "superlink")
        self.proxy = self.begin(self.step("Start nginx"), "nginx")
        places = zip(self.tables.items(), self.node_ports, strict=True)
        self.sites = {name: Site(self, name, data, port) for (name, data), port in places}
        for process, port in ((self.proxy, self.proxy_port), (self.link, self.link_port)):
            wait_until(lambda: accepts(port) or process.child.poll() is not None, f"port {port}")  # noqa: B023
            assert process.child.poll() is None, process.text()
        self.follow("Register the sites")
        for site in self.sites.values():
            site.start()
        for site in self.sites.values():
            site.node.wait_for("SuperNode ID")

    def spawn(self, name: str, command: list[str], env: dict[str, str], folder: Path) -> Process:
        self.processes.append(Process(command, env, folder, self.root / f"{len(self.processes):03}-{name}.log"))
        return self.processes[-1]

    def step(self, heading: str) -> str:
        return replaced(commands(GUIDE, heading), self.changes)

    def begin(self, script: str, name: str = "coordinator") -> Process:
        """In a terminal of the coordinator's."""
        return self.spawn(name, ["bash", "-ec", self.step("Prepare each terminal") + script], self.env, self.folder)

    def shell(self, script: str) -> Done:
        return self.begin(script).finish()

    def follow(self, heading: str) -> str:
        return succeeded(self.shell(self.step(heading)))


def succeeded(done: Done) -> str:
    assert done.status == 0, done.text
    return done.text


def run_id(text: str) -> str:
    return re.findall(r"Run (\d+) has been submitted", text)[0]
