"""Time and peak memory of each strategy as the rows and the sites grow. Each run is a process of its own.

    python simulations/scale.py --data-dir DATA

The paper's sites have 20,000, 30,000, 50,000 and 75,000 rows. SDSS has 99,999 here, so the rest are synthetic:
real rows drawn again, with a little noise.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from studies import enlarged

PAPER_SITES = (20_000, 30_000, 50_000, 75_000)
METHODS = (
    "dsvm --C 10",
    "dsvm --C 10 --score-sites 8",
    "dsvm --C 10 --row-free",
    "ensemble-svm --C 10",
    "cascade-svm --C 10",
    "landmark-svm --C 10",
    "newton",
    "one-shot-sgd",
)


def write_sites(table: pd.DataFrame, sizes: list[int], folder: Path) -> list[str]:
    folder.mkdir()
    ends = np.cumsum(sizes)
    for at, (size, end) in enumerate(zip(sizes, ends, strict=True)):
        table.iloc[end - size : end].to_csv(folder / f"{at}.csv", index=False)
    return [str(folder / f"{at}.csv") for at in range(len(sizes))]


def measure(inputs: list[str], method: str, out: Path) -> tuple[float, float]:
    """The seconds and the peak megabytes of a whole `fit`."""
    command = [sys.executable, "-m", "dsml_flower", "fit", *inputs, "--label", "label", "--out", str(out)]
    began = time.perf_counter()
    process = subprocess.Popen(
        [*command, "--strategy", *method.split()], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"This failed: {process.args}")
    return time.perf_counter() - began, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data-dir", type=Path, help="folder of public tables (default: download them)")
    table = enlarged("sdss", sum(PAPER_SITES), parser.parse_args().data_dir).sample(frac=1, random_state=0)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        whole = write_sites(table, [len(table)], folder / "whole")
        cases = {
            "17,500 rows, 4 sites": write_sites(table, [size // 10 for size in PAPER_SITES], folder / "tenth"),
            "175,000 rows, 4 sites": write_sites(table, list(PAPER_SITES), folder / "paper"),
            "175,000 rows, 32 sites": [*whole, "--sites", "32"],
            "175,000 rows, 256 sites": [*whole, "--sites", "256"],
        }
        print(f"| `--strategy` | {' | '.join(cases)} |\n" + "|---" * (len(cases) + 1) + "|")
        for method in METHODS:
            cells = [
                "{:.1f} s, {:.0f} MB".format(*measure(inputs, method, folder / "out")) for inputs in cases.values()
            ]
            print(f"| `{method}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
