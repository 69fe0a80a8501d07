"""A whole study under --impute against mice on the pooled rows, in CPU seconds on one core.

    python simulations/imputation_speed.py

It needs R with mice and nnet. A logistic model has five incomplete columns: three measurements and two of
classes. Our seconds are those of the whole `fit` command. mice's are those of imputing, fitting and pooling, by its
fastest methods that allow for site: `norm`, `logreg` and `polyreg`, with the site as a factor. It runs its default 5
sweeps, and its time for as many as ours is in proportion. The last two columns are the largest differences from it.
With few imputations they are mostly Monte Carlo error.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from mixed_models import POLICY, run
from output import markdown, positive

FORMULA = "died ~ age + sex + sbp + bmi + egfr + smoker + stage"
INCOMPLETE = ("sbp", "bmi", "egfr", "smoker", "stage")
MICE_SWEEPS = 5
MICE = """
suppressMessages(library(mice))
given <- commandArgs(TRUE)
rows <- read.csv(given[1], na.strings = "", stringsAsFactors = TRUE)
rows$smoker <- factor(rows$smoker)
methods <- c("norm", "logreg", "polyreg", "polr")
seconds <- function(spent) spent[["user.self"]] + spent[["sys.self"]]
imputing <- system.time(imputed <- mice(
  rows, as.integer(given[3]), defaultMethod = methods, maxit = as.integer(given[4]), seed = 1, printFlag = FALSE
))
fitting <- system.time(table <- summary(pool(
  lapply(complete(imputed, "all"), function(one) glm(as.formula(given[2]), binomial, one))
)))
cat(seconds(imputing), seconds(fitting), table$estimate[-1], table$std.error[-1])
"""


def made_up(n_rows: int, n_sites: int) -> pd.DataFrame:
    """Each incomplete column lacks about a fifth of its values, by the outcome and age."""
    random = np.random.default_rng(0)
    shares = random.uniform(1, 10, n_sites)
    site = random.choice(n_sites, n_rows, p=shares / shares.sum())
    age = random.normal(size=n_rows)
    sex = random.integers(0, 2, n_rows)
    bmi = random.normal(0, 0.3, n_sites)[site] + random.normal(size=n_rows)
    sbp = 0.4 * age + 0.3 * bmi + random.normal(size=n_rows)
    egfr = -0.5 * age - 0.2 * sbp + random.normal(size=n_rows)
    smoker = 1.0 * (0.5 * sex - 1 + random.logistic(size=n_rows) > 0)
    stage = np.digitize(0.4 * age + random.normal(size=n_rows), [-0.4, 0.7])
    risk = -1.5 + 0.5 * age + 0.3 * sbp + 0.1 * bmi - 0.3 * egfr + 0.5 * smoker + 0.3 * stage
    died = 1 * (risk + random.logistic(size=n_rows) > 0)
    columns = {"died": died, "age": age, "sex": sex, "sbp": sbp, "bmi": bmi, "egfr": egfr, "smoker": smoker}
    table = pd.DataFrame(columns).round(3).assign(stage=np.array(["I", "II", "III"])[stage])
    for column in INCOMPLETE:
        table[column] = table[column].mask(-1.8 + died + 0.4 * age + random.logistic(size=n_rows) > 0)
    return table.assign(site=np.char.add("s", site.astype(str)))


def measure(table: pd.DataFrame, count: int, folder: Path) -> list[list[str]]:
    file = folder / "rows.csv"
    table.to_csv(file, index=False)
    script = folder / "mice.R"
    script.write_text(MICE)
    printed, _ = run(["Rscript", str(script), str(file), FORMULA, str(count), str(MICE_SWEEPS)])
    imputing, fitting, *figures = map(float, printed.split())
    estimates, errors = np.reshape(figures, (2, -1))

    study = [sys.executable, "-m", "dsml_flower", "fit", str(file), "--site-column", "site", "--formula", FORMULA]
    study += ["--impute", str(count), "--jobs", "1"]
    lines = []
    for name, flags in {"plain": [], "masked, under the kit's policy": ["--masked", "--policy", str(POLICY)]}.items():
        out = folder / name.split(",")[0]
        _, seconds = run([*study, *flags, "--out", str(out)])
        report = json.loads((out / "report.json").read_text())
        n_sweeps = report["chains"]["sweeps"]
        slopes = [line for line in report["coefficients"] if line["std_error"] and line["term"] != "(intercept)"]
        ours = np.array([[line["estimate"], line["std_error"]] for line in slopes]).T
        theirs = [imputing + fitting, imputing * n_sweeps / MICE_SWEEPS + fitting]
        lines.append(
            [
                name,
                f"{seconds:.1f} s",
                f"{report['trips']}, {n_sweeps}",
                *(f"{time:.0f} s, {time / seconds:.1f} times as long" for time in theirs),
                f"{np.max(np.abs(ours[0] - estimates) / errors):.2f}",
                f"{np.max(np.abs(ours[1] / errors - 1)):.0%}",
            ]
        )
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=positive, default=50_000)
    parser.add_argument("--sites", type=positive, default=5)
    parser.add_argument("--impute", type=positive, default=20)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        lines = measure(made_up(given.rows, given.sites), given.impute, Path(folder))
    header = ["study", "ours", "trips, sweeps", f"mice, {MICE_SWEEPS} sweeps", "mice, as many sweeps"]
    header += ["estimates, in standard errors", "standard errors"]
    print(markdown(f"{given.impute} imputations of {given.rows:,} rows at {given.sites} sites", header, lines))


if __name__ == "__main__":
    main()
