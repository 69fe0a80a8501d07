"""Starting real Flower and Ray processes offline, and finding again exactly those that a test started (Linux)."""

import os
import signal
import socket
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

MARK = "DSML_TEST_OWNER"


@contextmanager
def offline(home):
    """An environment on top of conftest's. Whatever inherits it is stopped at the end."""
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")  # or Ray looks for a cloud
    (port,) = free_ports(1)
    environment = os.environ | {
        "HOME": str(home),
        "FLWR_HOME": str(home / "flwr"),
        "FLWR_LOCAL_SUPERLINK_HTTP_API_PORT": str(port),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "RAY_ADDRESS": "local",  # or Ray joins the cluster that was last started on this machine
        "SPT_NOENV": "1",  # or Ray's workers write their titles over the mark
        MARK: str(home),
    }
    try:
        yield environment
    finally:
        for how in (signal.SIGTERM, signal.SIGKILL):
            for pid in started_with(environment):
                with suppress(ProcessLookupError):
                    os.kill(pid, how)
            eventually(lambda: not started_with(environment), 5)


def started_with(environment):
    """The command line of each live process that carries this environment's mark, by process id."""
    mark, found = f"{MARK}={environment[MARK]}".encode(), {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if mark in (folder / "environ").read_bytes().split(b"\0"):
                found[int(folder.name)] = (folder / "cmdline").read_bytes().replace(b"\0", b" ").decode()
    return found


def listening(pids):
    """The addresses on which these processes accept TCP connections."""
    sockets, hosts = set(), set()
    for pid in pids:
        with suppress(OSError):
            for descriptor in Path(f"/proc/{pid}/fd").iterdir():
                with suppress(OSError):
                    sockets.add(os.readlink(descriptor))
    for name, family in (("tcp", socket.AF_INET), ("tcp6", socket.AF_INET6)):
        table = Path("/proc/net", name)
        for row in map(str.split, table.read_text().splitlines()[1:] if table.exists() else []):
            if row[3] == "0A" and f"socket:[{row[9]}]" in sockets:
                words = bytes.fromhex(row[1].partition(":")[0])
                packed = b"".join(words[at : at + 4][::-1] for at in range(0, len(words), 4))
                hosts.add(socket.inet_ntop(family, packed).removeprefix("::ffff:"))
    return hosts


def eventually(condition, seconds):
    deadline = time.monotonic() + seconds
    while not (holds := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return holds


def wait_until(condition, what, seconds=120):
    if not eventually(condition, seconds):
        raise TimeoutError(f"Waited {seconds:g} s for {what}.")


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]
