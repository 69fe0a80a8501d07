"""A consortium's trips and its heart study, against stock Flower's in the same run.

    python simulations/consortium_time.py --data-dir DIR

It starts both as real processes on 127.0.0.1, by the commands in their guides, so it needs what trip_time.py needs.
"""

import argparse
import asyncio
import json
import os
import secrets
import statistics
import sys
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from kit.consortium_processes import Processes
from kit.processes import free_ports, wait_until
from kit.supernodes import HOSPITALS, Consortium, succeeded
from trip_time import EMPTY_CLIENT, EMPTY_SERVER, trip_times

from dsml_flower.engines.consortium.line import Line
from dsml_flower.engines.consortium.relay import opened, parcel_of
from dsml_flower.engines.grid.internals import task_identity
from dsml_flower.protocol import wire
from dsml_flower.protocol.messages import QUERY, Header
from dsml_flower.protocol.study_messages import Close
from dsml_flower.tables.options import ColumnOptions

STUDY = (
    "dsml-flower fit --consortium heart --label label --positive 1,2,3,4 --missing chol=0 --drop ca --strategy newton"
)


def empty_trip(ours: Processes) -> float:
    """The median of 30. Each passes the gate at every site, and is written to its audit log."""
    (content,) = wire.encode_requests({"": (Close(), Header(options=ColumnOptions()))}).values()
    run, times = secrets.randbits(63), []
    with task_identity(), closing(Line(ours.register, run, 60)) as line:
        for _ in range(30):
            began = time.monotonic()
            parcels = [parcel_of(content, QUERY, site, run) for site in ours.tables]
            replies = line.carry(parcels, 60)
            assert all(isinstance(opened(one.site, replies[one.id]), wire.Content) for one in parcels)
            times.append(time.monotonic() - began)
    return statistics.median(times)


def idle_share(ours: Processes, seconds: float = 60) -> float:
    """Of a core, at the busiest site."""

    def used() -> list[float]:
        stats = [
            [Path(f"/proc/{pid}/stat").read_text().split() for pid in one.members()] for one in ours.sites.values()
        ]
        return [sum(int(stat[13]) + int(stat[14]) for stat in own) / os.sysconf("SC_CLK_TCK") for own in stats]

    time.sleep(10)
    before = used()
    time.sleep(seconds)
    return max(after - start for start, after in zip(before, used(), strict=True)) / seconds


def delay(ours: Processes, seconds: float) -> None:
    """Send the sites' calls through a relay that holds every byte for so long, in each direction."""
    (port,) = free_ports(1)

    async def pipe(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while data := await reader.read(1 << 16):
            asyncio.get_running_loop().call_later(seconds, writer.write, data)

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        far = await asyncio.open_connection("127.0.0.1", ours.port)
        await asyncio.gather(pipe(reader, far[1]), pipe(far[0], writer), return_exceptions=True)

    async def serve() -> None:
        await (await asyncio.start_server(relay, "127.0.0.1", port)).serve_forever()

    threading.Thread(target=lambda: asyncio.run(serve()), daemon=True).start()
    for name, site in ours.sites.items():
        site.stop()
        path = ours.root / name / "my-site" / "membership.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"address": f"127.0.0.1:{port}"}))
        ours.sites[name] = ours.begin("Serve", name)
    wait_until(lambda: all(map(ours.register.is_online, ours.tables)), "the sites")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data-dir", type=Path, default=os.environ.get("DSML_DATA_DIR"), help="holds heart/*.csv")
    tables = {name: Path(parser.parse_args().data_dir or "", "heart", f"{name}.csv").resolve() for name in HOSPITALS}
    if not all(table.is_file() for table in tables.values()):
        parser.error(f"--data-dir must hold heart/NAME.csv for {', '.join(HOSPITALS)}")
    with tempfile.TemporaryDirectory() as scratch, Consortium(Path(scratch), tables) as stock:
        stock.follow("Write the study")
        succeeded(stock_study := stock.shell(stock.step("Run")))
        stock_trip = statistics.median(trip_times(stock, "stock", EMPTY_CLIENT, EMPTY_SERVER.format(trips=5, sites=4)))
    with tempfile.TemporaryDirectory() as scratch, Processes(Path(scratch), tables) as ours:
        ours.shell(f"{STUDY} --wait 0 --out results").finish()
        ours.approve_what_is_printed()
        succeeded(study := ours.shell(f"{STUDY} --out results").finish())
        print(
            f"heart study: {study.seconds:.1f} s against {stock_study.seconds:.0f} s, in {ours.report()['trips']} trips"
        )
        print(f"empty trip: {empty_trip(ours):.3f} s against {stock_trip:.1f} s")
        print(f"an idle site: {100 * idle_share(ours):.2f}% of a core")
        delay(ours, 0.05)
        print(f"empty trip with 50 ms of delay each way: {empty_trip(ours):.3f} s")
    many = {f"site{number}": tables["va"] for number in range(32)}
    with tempfile.TemporaryDirectory() as scratch, Processes(Path(scratch), many) as ours:
        print(f"empty trip with 32 sites: {empty_trip(ours):.3f} s")


if __name__ == "__main__":
    main()
