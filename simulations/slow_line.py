"""A large request and a large reply between a coordinator and a site, over a slow line.

    python simulations/slow_line.py [--megabytes 200] [--mbit 8]

The coordinator's port and the site's loop are the real ones, with their usual limits, on 127.0.0.1. A relay between
them holds each direction to the rate. In place of a study's handler, the site answers with the array that it was sent.
The study has no patience to spare: the site may work for 20 s, and may not be offline at all.
"""

import argparse
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, RecordDict

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from kit.consortium import Members
from kit.hospitals import patients
from kit.slow_line import SlowLine

from dsml_flower.engines.consortium.connection import Membership
from dsml_flower.engines.consortium.line import Line
from dsml_flower.engines.consortium.relay import opened, parcel_of
from dsml_flower.engines.grid.internals import task_identity
from dsml_flower.protocol.messages import QUERY

RUN, WORK_SECONDS = 1, 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--megabytes", type=float, default=200, help="of the request, and of the reply")
    parser.add_argument("--mbit", type=float, default=8, help="a second, in each direction")
    arguments = parser.parse_args()
    array = np.random.default_rng(0).integers(0, 256, int(arguments.megabytes * 1e6), np.uint8)
    arrivals = []

    def echo(content: RecordDict, action: str, run: int) -> RecordDict:
        arrivals.append(time.monotonic())
        return content

    with tempfile.TemporaryDirectory() as scratch, Members(Path(scratch), {"a": patients()}, serving=False) as members:
        relay = members.enter_context(SlowLine(members.port, arguments.mbit * 1e6 / 8))
        replace(Membership.read(members.root / "a"), address=relay.address).write(members.root / "a")
        members.start("a")
        members.loops["a"]._answer = echo
        with task_identity(), closing(Line(members.register, RUN, wait=0)) as line:
            parcel = parcel_of(RecordDict({"array": ArrayRecord([array])}), QUERY, "a", RUN)
            began = time.monotonic()
            replies = line.carry([parcel], WORK_SECONDS)
            ended = time.monotonic()
            reply = opened("a", replies.get(parcel.id, "no reply came in time."))
    if not isinstance(reply, RecordDict):
        sys.exit(f"Failed after {ended - began:.0f} s: {reply.reason}")
    if not np.array_equal(reply["array"].to_numpy_ndarrays()[0], array):
        sys.exit("The array came back changed.")
    print(f"the line alone needs {8 * arguments.megabytes / arguments.mbit:.0f} s each way")
    print(f"request: {arrivals[-1] - began:.1f} s, {relay.carried['down'] / 1e6:.1f} MB on the line")
    print(f"reply: {ended - arrivals[-1]:.1f} s, {relay.carried['up'] / 1e6:.1f} MB on the line")
    print(f"deliveries: {len(arrivals)}; the array came back unchanged")


if __name__ == "__main__":
    main()
