"""Three hospitals with gaps, and plans about them."""

import json

import numpy as np
import pandas as pd

SIZES = {"leeds": 260, "bern": 150, "oslo": 70}
SHARED = """
files = ["leeds.csv", "bern.csv", "oslo.csv"]
where = "age >= 45"
family = "cox"
time = "years"
label = "died"
levels = { sex = ["M", "F"] }
"""
ANALYSES = """
[describe.table1]
by = "arm"

[fit.main]
formula = "died ~ arm + age + bmi"

[fit.score]
family = "binomial"
formula = "readmitted ~ age + sex"

[evaluate.women]
model = "score"
where = "sex == 'F'"

[fit.men]
where = "sex == 'M'"
formula = "died ~ arm + age"
"""


def patients(n, seed):
    """`bmi` has some gaps and `crp` many. Two patients lack `readmitted`, and `parity` is only the women's."""
    random = np.random.default_rng(seed)
    age = random.normal(62, 10, n).round()
    arm = random.choice(["control", "drug"], n)
    sex = random.choice(["F", "M"], n)
    death = random.exponential(5 * np.exp(0.4 * (arm == "drug") - 0.03 * (age - 62)))
    end = random.uniform(1, 8, n)
    rows = pd.DataFrame(
        {
            "age": age,
            "sex": sex,
            "arm": arm,
            "bmi": np.where(random.random(n) < 0.12, np.nan, random.normal(27, 4, n).round(1)),
            "crp": np.where(random.random(n) < 0.6, np.nan, random.normal(9, 2, n).round(1)),
            "parity": np.where(sex == "F", random.integers(0, 4, n), np.nan),
            "years": np.minimum(death, end).round(2) + 0.01,
            "died": (death < end).astype(int),
            "readmitted": random.binomial(1, 1 / (1 + np.exp((62 - age) / 12))).astype(float),
        }
    )
    if seed == 0:
        rows.loc[rows.index[rows.bmi.notna() & (age >= 45)][:2], "readmitted"] = np.nan
    return rows


def write_tables(folder):
    """Write the sites' files, and return all their rows."""
    tables = {site: patients(n, seed) for seed, (site, n) in enumerate(SIZES.items())}
    for site, rows in tables.items():
        rows.to_csv(folder / f"{site}.csv", index=False)
    return pd.concat(tables.values(), ignore_index=True)


def write_plan(folder, text=SHARED + ANALYSES):
    path = folder / "plan.toml"
    path.write_text(text)
    return path


def report_of(folder):
    return json.loads((folder / "report.json").read_text())
