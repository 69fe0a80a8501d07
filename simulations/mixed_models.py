"""A whole study of a mixed model against lme4 on the pooled rows, in CPU seconds on one core.

    python simulations/mixed_models.py

It needs R with lme4. Our seconds are those of the whole `fit` command: starting Python, reading the file, every site,
the coordinator and the report. Masks cost as the square of the sites, which here all share the one core. lme4's seconds
are those of its call alone, with its defaults, and so by Laplace's approximation unless --quadrature is given. The last
two columns are how far its estimates are from ours.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from output import markdown, positive

POLICY = Path(__file__).parent.parent / "clients" / "site.toml"
FIXED = "trt + age + sex + stage + bmi + sbp"
VISITS = 3
ONE_CORE = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
LME4 = """
suppressMessages(library(lme4))
given <- commandArgs(TRUE)
rows <- read.csv(given[1])
formula <- as.formula(given[2])
nodes <- as.integer(given[4])
spent <- system.time(
  model <- if (given[3] == "gaussian") lmer(formula, rows) else glmer(formula, rows, given[3], nAGQ = nodes)
)
cat(spent[["user.self"]] + spent[["sys.self"]], fixef(model)[["trt"]], attr(VarCorr(model)[[1]], "stddev")[[1]])
"""


class Case(NamedTuple):
    family: str
    outcome: str
    term: str
    has_one_effect: bool = True


CASES = {
    "intercept": Case("binomial", "died", "(1 | site)"),
    "slope": Case("binomial", "died", "(1 + trt | site)", has_one_effect=False),
    "counts": Case("poisson", "falls", "(1 | site)"),
    "patients": Case("binomial", "relapse", "(1 | patient)"),
    "linear": Case("gaussian", "score", "(1 + trt | site)", has_one_effect=False),
}


def made_up(n_rows: int, n_sites: int) -> pd.DataFrame:
    """The sites differ about tenfold in size. The numbers are standardised, as lme4 wants them."""
    random = np.random.default_rng(0)
    shares = random.uniform(1, 10, n_sites)
    patient = np.arange(n_rows) // VISITS
    site = random.choice(n_sites, patient[-1] + 1, p=shares / shares.sum())[patient]
    age, bmi, sbp = random.normal(size=(3, n_rows)).round(3)
    trt, sex = random.integers(0, 2, (2, n_rows))
    stage = random.choice(["I", "II", "III"], n_rows)
    fixed = -1 - 0.3 * trt + 0.4 * age + 0.2 * sex + 0.5 * (stage == "III") + 0.1 * bmi
    risk = fixed + random.normal(0, 0.5, n_sites)[site] + random.normal(0, 0.2, n_sites)[site] * trt
    frailty = random.normal(0, 1.5, patient[-1] + 1)[patient]
    columns = {"trt": trt, "age": age, "sex": sex, "stage": stage, "bmi": bmi, "sbp": sbp}
    return pd.DataFrame({"site": np.char.add("s", site.astype(str)), "patient": patient, **columns}).assign(
        died=1 * (risk + random.logistic(size=n_rows) > 0),
        falls=random.poisson(np.exp(risk)),
        relapse=1 * (fixed + frailty + random.logistic(size=n_rows) > 0),
        score=(risk + random.normal(size=n_rows)).round(3),
    )


def run(command: list[str]) -> tuple[str, float]:
    """Return what a process prints, and its CPU seconds."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    try:
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | ONE_CORE, check=False)
    except FileNotFoundError:
        raise SystemExit(f"This needs {command[0]}.") from None
    if done.returncode:
        raise SystemExit(f"This failed: {command}\n{done.stderr}")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return done.stdout, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure(case: Case, table: pd.DataFrame, by_quadrature: bool, folder: Path) -> list[str]:
    formula = f"{case.outcome} ~ {FIXED} + {case.term}"
    file = folder / "rows.csv"
    has_patients = "patient" in case.term
    table.drop(columns=[] if has_patients else "patient").to_csv(file, index=False)
    study = [sys.executable, "-m", "dsml_flower", "fit", str(file), "--site-column", "site", "--formula", formula]
    study += ["--family", case.family, "--jobs", "1", *(["--group", "patient"] if has_patients else [])]
    _, plain = run([*study, "--out", str(folder / "plain")])
    _, masked = run([*study, "--masked", "--policy", str(POLICY), "--out", str(folder / "masked")])
    report = json.loads((folder / "masked" / "report.json").read_text())
    line = next(row for row in report["coefficients"] if row["term"] == "trt")

    nodes = report["mixed_model"]["nodes"] if by_quadrature and case.has_one_effect else 1
    script = folder / "lme4.R"
    script.write_text(LME4)
    printed, _ = run(["Rscript", str(script), str(file), formula, case.family, str(nodes)])
    theirs, estimate, sd = map(float, printed.split())
    return [
        f"{case.family}, `{case.term}`".replace("|", "\\|"),
        f"{theirs:.1f} s",
        f"{plain:.1f} s, {theirs / plain:.1f} times as fast",
        f"{masked:.1f} s, {theirs / masked:.1f} times as fast",
        str(report["trips"]),
        f"{abs(line['estimate'] - estimate) / line['std_error']:.1g}",
        f"{abs(report['random_effects'][0]['sd'] / sd - 1):.2%}" if sd else "",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=positive, default=300_000)
    parser.add_argument("--sites", type=positive, default=100)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--quadrature", action="store_true", help="give glmer our number of nodes, for one effect")
    given = parser.parse_args()
    table = made_up(given.rows, given.sites)
    with tempfile.TemporaryDirectory() as folder:
        lines = [measure(CASES[name], table, given.quadrature, Path(folder)) for name in given.cases]
    header = ["model", "lme4", "ours", "masked, under the kit's policy", "trips", "trt, in standard errors", "SD"]
    print(markdown(f"{given.rows:,} rows at {given.sites} sites", header, lines))


if __name__ == "__main__":
    main()
