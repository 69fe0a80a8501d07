"""What the kit's policy costs a regression, and what the sites' memory of earlier studies adds.

    python simulations/rules_cost.py

Three sites share the rows. The figures are the CPU seconds of the whole study, with every site's work and the reading
of the table. The studies take turns, and each figure is the least of its repeats.

A real study starts the sites' memories. The earlier studies are then written into them directly, since running a
thousand would take an hour: each has rows of its own, a random half of all, and one group within them. That is the
dear case, since a study of rows that were used before adds no set.
"""

import argparse
import logging
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from output import markdown, positive

from dsml_flower import simulate
from dsml_flower.clients import Policy
from dsml_flower.disclosure.checksums import PRIME, checksums_needed, checksums_of
from dsml_flower.disclosure.cohorts import EarlierStudy
from dsml_flower.disclosure.readings import Reading
from dsml_flower.site.cohorts.memory import Ledger, Memory, SetRecord, StudyRecord
from dsml_flower.strategies import Regression
from dsml_flower.support.errors import RunError
from dsml_flower.tables.patients.settings import Identities

SITES = ("a", "b", "c")
POLICY = Policy(min_sites_in_total=3)
CHECKSUMS = checksums_needed(POLICY.min_group_rows)
NUMBERS = ("age", "sbp", "bmi", "cd4")
SETS_A_STUDY = 2


def made_up(rows: int) -> pd.DataFrame:
    random = np.random.default_rng(0)
    frame = pd.DataFrame({name: random.normal(60, 10, rows) for name in NUMBERS})
    frame["ward"] = random.choice(["east", "north", "west"], rows)
    frame["died"] = (frame["age"] + random.logistic(0, 10, rows) > 70).astype(int)
    frame["site"] = np.resize(SITES, rows)
    return frame


def random_sets(ledger: Ledger, studies: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """At one site: their bits, their overlaps with every set up to themselves, and their checksums."""
    nobody = np.empty(0, np.uint64)
    secrets = ledger.place(Identities(nobody, nobody)).secrets
    everyone = ledger.members(ledger.sets()[0].members)
    bits = np.random.default_rng(seed).integers(0, 2**64, (SETS_A_STUDY * studies, len(everyone)), np.uint64) & everyone
    bits[1::2] &= bits[::2]
    with_first = np.vstack([everyone, bits])
    overlaps = np.zeros((len(bits), len(with_first)), np.int64)
    for line, members in enumerate(bits):
        overlaps[line, : line + 2] = np.bitwise_count(with_first[: line + 2] & members).sum(axis=1)

    def members_in(block: slice) -> np.ndarray:
        return np.unpackbits(bits.view(np.uint8)[:, block.start // 8 :], axis=1, count=block.stop - block.start)

    return bits, overlaps, checksums_of(members_in, secrets, CHECKSUMS)


def fill(folder: Path, studies: int) -> None:
    memories, drawn = [Memory(folder / site) for site in SITES], []
    for seed, memory in enumerate(memories):
        with memory.opened() as ledger:
            drawn.append(random_sets(ledger, studies, seed))
    total_overlaps = sum(overlaps for _, overlaps, _ in drawn)
    total_checksums = (sum(checksums for _, _, checksums in drawn) % PRIME).tolist()
    of_values = np.random.default_rng(0).integers(PRIME, size=(studies, len(NUMBERS), CHECKSUMS)).tolist()
    for memory, (bits, overlaps, checksums) in zip(memories, drawn, strict=True):
        with memory.opened(writing=True) as ledger:
            for study in range(studies):
                id, members = f"study {study}", {}
                for place in range(SETS_A_STUDY):
                    line = SETS_A_STUDY * study + place
                    members[place] = ledger.add_members(bits[line])
                    record = SetRecord(
                        study=id,
                        place=place,
                        members=members[place],
                        standing_at_site="safe" if place == 0 else None,
                        standing_in_total="safe",
                        checksums_at_site=tuple(checksums[line].tolist()),
                        checksums_in_total=tuple(total_checksums[line]),
                    )
                    ledger.add_set(line + 1, record, overlaps[line, : line + 2], total_overlaps[line, : line + 2])
                readings = tuple(
                    Reading(name, False, tuple(line)) for name, line in zip(NUMBERS, of_values[study], strict=True)
                )
                ledger.keep_study(
                    StudyRecord(
                        study=EarlierStudy(time="2026-01-01", id=id, run=str(study), about="random rows"),
                        digest=id,
                        columns=NUMBERS,
                        cohort=members[0],
                        total_cohort=tuple(total_checksums[SETS_A_STUDY * study][:3]),
                        members=members,
                        readings_at_site=readings,
                        readings_in_total=readings,
                    )
                )


class Cost(NamedTuple):
    seconds: float
    trips: str
    megabytes: float


def measured(frame: pd.DataFrame, memories: Path | None = None, **settings: Any) -> Cost:
    """With `memories`, the sites start from a copy of them."""
    formula = f"died ~ ward + {' + '.join(NUMBERS)}"
    with tempfile.TemporaryDirectory() as scratch:
        if memories is not None:
            shutil.copytree(memories, scratch, dirs_exist_ok=True)
            settings["audit"] = scratch
        began = time.process_time()
        try:
            trips = str(simulate(Regression(), frame, formula=formula, site_column="site", **settings).report["trips"])
        except RunError:
            trips = "refused"
        seconds = time.process_time() - began
        size = sum(path.stat().st_size for path in Path(scratch).glob("*/cohorts.sqlite"))
    return Cost(seconds, trips, size / 1e6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=positive, default=1_000_000, help="over all sites (default: 1,000,000)")
    parser.add_argument("--studies", type=positive, default=1_000, help="that the sites remember (default: 1,000)")
    parser.add_argument("--repeats", type=positive, default=5)
    arguments = parser.parse_args()
    logging.disable(logging.ERROR)
    frame = made_up(arguments.rows)
    with tempfile.TemporaryDirectory() as empty, tempfile.TemporaryDirectory() as full:
        simulate(Regression(), frame, formula="died ~ age", site_column="site", policy=POLICY, audit=full)
        fill(Path(full), arguments.studies)
        after = {"policy": POLICY, "memories": Path(full)}
        later = f"after {arguments.studies:,} studies"
        studies: dict[str, dict[str, Any]] = {
            "masked, without a policy": {"masked": True},
            "under the kit's policy": {"policy": POLICY},
            "as the first study that the sites remember": {"policy": POLICY, "memories": Path(empty)},
            f"{later}, on the same rows": after,
            f"{later}, on other rows": after | {"where": "age > 35"},
            f"{later}, on one patient fewer": after | {"where": f"age < {frame['age'].max():.17g}"},
        }
        turns = [[measured(frame, **settings) for settings in studies.values()] for _ in range(arguments.repeats)]
    costs = [min(repeats) for repeats in zip(*turns, strict=True)]
    lines = [
        [study, cost.trips, f"{cost.seconds:.2f}", f"{cost.seconds / costs[0].seconds:.2f}", f"{cost.megabytes:,.0f}"]
        for study, cost in zip(studies, costs, strict=True)
    ]
    header = ["study", "trips", "CPU seconds", "ratio", "all sites' memories, MB"]
    print(markdown(f"A logistic regression of {arguments.rows:,} rows", header, lines))


if __name__ == "__main__":
    main()
