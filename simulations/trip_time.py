"""The median time of a deployed `newton` trip on the heart hospitals, against an empty Flower app's.

    python simulations/trip_time.py --data-dir DIR

It starts the federation of tests/kit/supernodes.py on 127.0.0.1, so it needs Linux, nginx, openssl and ssh-keygen.
Both apps are timed around Flower's own `send_and_receive`. The exit status is 1 if the ratio is above 1.5.
"""

import argparse
import os
import re
import statistics
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from kit.supernodes import HOSPITALS, MISSING_TOOLS, Consortium

MAX_RATIO = 1.5
TIMER = """
import time
from flwr.superlink.grid import HttpGrid

def timed(self, messages, *, timeout=None, send=HttpGrid.send_and_receive):
    began = time.monotonic()
    replies = list(send(self, messages, timeout=timeout))
    print(f"trip-seconds {time.monotonic() - began}", flush=True)
    return replies

HttpGrid.send_and_receive = timed
"""
EMPTY_CLIENT = """
from flwr.app import Message, RecordDict
from flwr.clientapp import ClientApp

app = ClientApp()

@app.query()
def answer(message, context):
    return Message(RecordDict(), reply_to=message)
"""
EMPTY_SERVER = """
from flwr.app import Message, RecordDict
from flwr.serverapp import ServerApp

app = ServerApp()

@app.main()
def main(grid, context):
    for _ in range({trips}):
        replies = grid.send_and_receive([Message(RecordDict(), node, "query") for node in grid.get_node_ids()])
        assert sum(reply.has_content() for reply in replies) == {sites}
"""


def trip_times(consortium: Consortium, title: str, client: str, server: str) -> list[float]:
    app = consortium.folder / "heart-study"
    (app / "study_client.py").write_text(client)
    (app / "study_server.py").write_text(server + TIMER)
    times = [float(text) for text in re.findall(r"trip-seconds ([\d.]+)", consortium.follow("Run"))]
    each = " ".join(f"{seconds:.1f}" for seconds in times)
    print(f"{title:9}  median {statistics.median(times):4.1f} s  load {os.getloadavg()[0]:.1f}  trips: {each}")
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data-dir", type=Path, default=os.environ.get("DSML_DATA_DIR"), help="holds heart/*.csv")
    folder = parser.parse_args().data_dir
    if MISSING_TOOLS:
        parser.error(f"install {', '.join(MISSING_TOOLS)}")
    tables = {name: Path(folder or "", "heart", f"{name}.csv").resolve() for name in HOSPITALS}
    if not all(table.is_file() for table in tables.values()):
        parser.error(f"--data-dir must hold heart/NAME.csv for {', '.join(HOSPITALS)}")
    print(f"{len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f} before the start")
    with tempfile.TemporaryDirectory() as scratch, Consortium(Path(scratch), tables) as consortium:
        consortium.follow("Write the study")
        ours = [(consortium.folder / "heart-study" / f"study_{side}.py").read_text() for side in ("client", "server")]
        newton = trip_times(consortium, "newton", *ours)
        empty_server = EMPTY_SERVER.format(trips=len(newton), sites=len(tables))
        empty = trip_times(consortium, "empty app", EMPTY_CLIENT, empty_server)
    ratio = statistics.median(newton) / statistics.median(empty)
    print(f"ratio {ratio:.2f} (at most {MAX_RATIO})")
    sys.exit(ratio > MAX_RATIO)


if __name__ == "__main__":
    main()
