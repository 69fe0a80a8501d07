"""How often the 95% intervals of a private Table 1 cover the truth, and how wide they are beside the exact ones.

    python simulations/private_table_coverage.py

Each study draws new rows and new noise, and describes them by two arms. The arms do not differ, and one has a quarter
of the patients. The columns are made to be hard: loose bounds, skewed numbers, a cost that few patients have, gaps and
a rare level. In the second table each patient has 1 to 7 rows, which share most of their values.
"""

import argparse
import math
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd
from output import markdown, positive

import dsml_flower.analyses.describe.private.site  # noqa: F401 (It registers the handlers.)
from dsml_flower.analyses.describe.private.describing import describe_privately
from dsml_flower.analyses.describe.private.noisy import Z_95
from dsml_flower.analyses.describe.report.section import TableOne
from dsml_flower.site.private.rehearsed import RehearsedSites
from dsml_flower.study.keywords import study_with
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.private.reading import read_privately
from dsml_flower.tables.private.schema import public_schema

BOUNDS = {"age": (0, 120), "weight": (0, 10_000), "crp": (0, 5_000), "stay": (0, 100_000), "cost": (0, 1_000)}
LEVELS = {"arm": ["a", "b"], "sex": ["F", "M"], "stage": ["1", "2", "3"]}
STAGES = [0.7, 0.298, 0.002]
# By column and level: what it is, and its true mean or percentage.
TRUTHS = {
    ("age", None): ("normal, in bounds of 10 SDs", 60.0),
    ("weight", None): ("normal, in bounds of 670 SDs, 20% missing", 80.0),
    ("crp", None): ("lognormal (1)", math.exp(1 + 1 / 2)),
    ("stay", None): ("lognormal (1.5)", math.exp(1.5**2 / 2)),
    ("cost", None): ("0 for 97%", 0.03 * 100),
    ("sex", "F"): ("50%", 50.0),
    ("stage", "2"): ("29.8%", 100 * STAGES[1]),
    ("stage", "3"): ("0.2%", 100 * STAGES[2]),
}
GROUPS = {"overall": ["a", "b"], "arm=b": ["b"]}
SHARED = 0.8  # the part of a number's variance that a patient's rows have in common


def made_up_rows(n_rows: int, has_repeats: bool, random: np.random.Generator) -> pd.DataFrame:
    patient = np.arange(n_rows)
    if has_repeats:
        patient = np.repeat(patient, random.integers(1, 8, n_rows))[:n_rows]

    def normal() -> np.ndarray:
        own = random.normal(size=n_rows)
        return math.sqrt(SHARED) * random.normal(size=n_rows)[patient] + math.sqrt(1 - SHARED) * own

    def one_of(column: str, chances: list[float]) -> np.ndarray:
        return random.choice(LEVELS[column], n_rows, p=chances)[patient]

    columns = {
        "patient": patient,
        "arm": one_of("arm", [0.75, 0.25]),
        "age": 60 + 12 * normal(),
        "weight": np.where(random.random(n_rows) < 0.2, np.nan, 80 + 15 * normal()),
        "crp": np.exp(1 + normal()),
        "stay": np.exp(1.5 * normal()),
        "cost": (random.random(n_rows) < 0.03)[patient] * random.exponential(100, n_rows),
        "sex": one_of("sex", [0.5, 0.5]),
        "stage": one_of("stage", STAGES),
    }
    return pd.DataFrame(columns)


def exact_width(rows: pd.DataFrame, column: str, level: str | None) -> float:
    """Return the width of the usual interval, from each patient's mean."""
    values = rows[column] if level is None else 100.0 * (rows[column] == level)
    return 2 * Z_95 * values.groupby(rows["patient"]).mean().sem()


def private_table(rows: pd.DataFrame, options: ColumnOptions, n_sites: int, random: np.random.Generator) -> TableOne:
    table = read_privately(rows, replace(options, site="all"))
    schema = public_schema(options, table.origin.offered)
    assert options.epsilon is not None and options.delta is not None
    sites = RehearsedSites(table, schema, options.epsilon, options.delta, n_sites, random)
    section = describe_privately(sites).section(TableOne)
    assert section is not None
    return section


def coverage(arguments: argparse.Namespace, has_repeats: bool) -> str:
    settings = {"strategy": "describe", "by": "arm", "group": "patient", "bounds": BOUNDS, "levels": LEVELS}
    options = study_with({**settings, "epsilon": arguments.epsilon}).column_options()
    random = np.random.default_rng([arguments.seed, has_repeats])
    intervals = defaultdict(list)
    exact_widths = defaultdict(list)
    for study in range(arguments.studies):
        rows = made_up_rows(arguments.rows, has_repeats, random)
        section = private_table(rows, options, arguments.sites, random)
        values = {(line.column, line.level, line.statistic): line.values for line in section.table1}
        for group, arms in GROUPS.items():
            place = section.groups.index(group)
            for column, level in TRUTHS:
                ends = [values[column, level, end][place] for end in ("ci_low", "ci_high")]
                intervals[column, level, group].append(ends)
                if study < 20:  # These vary little.
                    exact_widths[column, level, group].append(exact_width(rows[rows["arm"].isin(arms)], column, level))

    lines = []
    for (column, level), (kind, truth) in TRUTHS.items():
        line = [f"{'mean' if level is None else 'percentage'}: {kind}"]
        for group in GROUPS:
            low, high = np.transpose(intervals[column, level, group])
            line.append(f"{np.mean((low <= truth) & (truth <= high)):.1%}")
            line += [f"{np.median(high - low):.3g}", f"{np.median(exact_widths[column, level, group]):.3g}"]
        lines.append(line)
    header = ["figure", *(f"{name}: {what}" for name in ("all", "a quarter") for what in ("covered", "width", "exact"))]
    patients = "several rows a patient" if has_repeats else "one row a patient"
    title = f"{arguments.studies:,} studies of {arguments.rows:,} rows at epsilon {arguments.epsilon:g}, {patients}"
    return markdown(title, header, lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--studies", type=positive, default=500)
    parser.add_argument("--rows", type=positive, default=5_000)
    parser.add_argument("--sites", type=positive, default=4)
    parser.add_argument("--epsilon", type=float, default=1.0)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for has_repeats in (False, True):
        print(coverage(arguments, has_repeats))


if __name__ == "__main__":
    main()
