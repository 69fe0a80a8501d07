"""Time and peak memory of the benchmarks' studies at their own size, and with ten times the rows. It needs 16 GB.

    python simulations/tenfold.py --data-dir DATA

Each is a whole `fit` of four Parquet files. What the same command takes on 600 rows, mostly to import, is left out.
"""

import argparse
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd
from scale import measure
from studies import cohort, enlarged, in_sites

Make = Callable[[int, Path | None], pd.DataFrame]
CASES: dict[str, tuple[int, str, Make]] = {
    "logistic": (300_000, "newton", lambda rows, _: cohort(rows, 100)),
    "factors": (300_000, "newton", lambda rows, _: cohort(rows, 20, 8)),
    "poisson": (300_000, "newton --family poisson", lambda rows, _: cohort(rows, 100, family="poisson")),
    "cox": (300_000, "newton --family cox --time time", lambda rows, _: cohort(rows, 100, family="cox")),
    "mfeat": (1_600, "newton --C 10", lambda rows, data: enlarged("mfeat", rows, data, 1)),
    "pendigits": (7_494, "landmark-svm --C 10", lambda rows, data: enlarged("pendigits", rows, data, 2)),
    "sdss": (95_000, "landmark-svm --C 10", lambda rows, data: enlarged("sdss", rows, data)),
    "sgd": (500_000, "one-shot-sgd --epochs 20", lambda rows, _: cohort(rows, 100)),
    # With every model scored everywhere, the job itself grows with the square of the rows.
    "many-sites": (175_000, "dsvm --C 10 --sites 256 --score-sites 8", lambda rows, data: enlarged("sdss", rows, data)),
}


def write(name: str, rows: int, data_dir: Path | None, folder: Path) -> list[Path]:
    _, method, make = CASES[name]
    table = make(rows, data_dir)
    if rows < 1_000:  # it only shows the fixed cost
        table = table.drop(columns=table.columns[3:].difference(["label", "time"]))
    paths = [folder / f"{at}.parquet" for at in range(1 if "--sites" in method else 4)]
    for path, site in zip(paths, in_sites(table, len(paths)), strict=True):
        site.to_parquet(path, index=False)
    return paths


def measured(name: str, rows: int, data_dir: Path | None) -> tuple[float, float, float]:
    """Seconds, peak megabytes, and the files' megabytes."""
    method = CASES[name][1].replace("256", "8") if rows < 1_000 else CASES[name][1]
    with tempfile.TemporaryDirectory() as folder:
        with ProcessPoolExecutor(1) as apart:  # a process is charged with the peak of the one that starts it
            paths = apart.submit(write, name, rows, data_dir, Path(folder)).result()
        stored = sum(path.stat().st_size for path in paths) / 1e6
        return *measure(list(map(str, paths)), method, Path(folder, "out")), stored


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data-dir", type=Path, help="folder of public tables (default: download them)")
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    options = parser.parse_args()
    print("| study | ten times the rows | time | times as long | files | peak | peak / files |\n" + "|---" * 7 + "|")
    for name in options.only:
        rows = CASES[name][0]
        counts = (rows, 600, rows, 10 * rows)  # the first run compiles
        _, fixed, own, large = (measured(name, count, options.data_dir) for count in counts)
        seconds, peak, stored = large[0] - fixed[0], large[1] - fixed[1], large[2]
        time = f"{seconds:.1f} s | {seconds / (own[0] - fixed[0]):.1f}"
        print(
            f"| {name} | {10 * rows:,} | {time} | {stored:,.0f} MB | {peak:,.0f} MB | {peak / stored:.1f} |", flush=True
        )


if __name__ == "__main__":
    main()
