"""The widths that `check --epsilon --rows` forecasts, beside those of real private and exact studies.

    python simulations/private_forecast.py

The real studies run at three sites of unequal size, with masking and OpenDP's noise. Their rows are not those that the
forecast assumes: the columns affect the outcome, are a little related, and are off the middle of their bounds.
"""

import argparse
import logging
from typing import Any

import numpy as np
import pandas as pd
from output import markdown, positive
from scipy.special import expit

from dsml_flower import describe, simulate
from dsml_flower.analyses.catalogue import analysis_of
from dsml_flower.analyses.describe.private.noisy import Z_95
from dsml_flower.engines.local.check_private import planned
from dsml_flower.engines.local.forecast.widths import forecast, rehearsal_of
from dsml_flower.strategies import Regression
from dsml_flower.study.keywords import study_with

BOUNDS = {"age": (18, 100), "pressure": (70, 200), "visits": (0, 20)}
LEVELS = {"sex": ["F", "M"], "stage": ["1", "2", "3"]}
STUDIES: dict[str, dict[str, Any]] = {
    "logistic": {"formula": "died ~ age + pressure + sex + stage", "positive": ["1"]},
    "gaussian": {"formula": "pressure ~ age + sex + stage", "family": "gaussian"},
    "poisson": {"formula": "visits ~ age + sex + stage", "family": "poisson"},
    "describe": {"formula": "~ age + pressure + sex + stage"},
}
SITES = {"a": (0.0, 0.6), "b": (0.6, 0.9), "c": (0.9, 1.0)}


def patients(n_rows: int, random: np.random.Generator) -> dict[str, pd.DataFrame]:
    age = random.normal(62, 13, n_rows)
    stage = random.choice(3, n_rows, p=[0.45, 0.35, 0.2])
    pressure = 130 + 0.3 * (age - 62) + random.normal(0, 18, n_rows)
    risk = 0.03 * (age - 62) + 0.3 * stage
    rows = pd.DataFrame({"age": age, "pressure": pressure, "stage": stage + 1})
    rows["sex"] = random.choice(LEVELS["sex"], n_rows)
    rows["died"] = (random.random(n_rows) < expit(risk - 1.5)).astype(int)
    rows["visits"] = random.poisson(np.exp(0.5 + risk / 2))
    return {site: rows[int(start * n_rows) : int(end * n_rows)] for site, (start, end) in SITES.items()}


def half_widths(name: str, sites: dict[str, pd.DataFrame], **privacy: Any) -> dict[str, float]:
    if name != "describe":
        report = simulate(Regression(), sites, levels=LEVELS, **STUDIES[name], **privacy).report
        return {line["term"]: Z_95 * (line["std_error"] or np.inf) for line in report["coefficients"]}
    if not privacy:
        rows = pd.concat(sites.values())
        means = {f"{column}, mean": rows[column] for column in BOUNDS}
        shares = {
            f"{column} = {level}, %": 100.0 * (rows[column].astype(str) == level)
            for column in LEVELS
            for level in LEVELS[column]
        }
        return {figure: Z_95 * values.sem() for figure, values in (means | shares).items()}
    table = describe(sites, levels=LEVELS, **STUDIES[name], **privacy).table["overall"]
    widths = (table.xs("ci_high", level=1) - table.xs("ci_low", level=1)) / 2
    return {
        f"{row}, mean" if row in BOUNDS else f"{row.replace('=', ' = ')}, %": width for row, width in widths.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=positive, default=5_000)
    parser.add_argument("--epsilon", type=float, default=1.0)
    parser.add_argument("--studies", type=positive, default=5)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    sites = patients(arguments.rows, np.random.default_rng(0))
    lines = []
    for name, settings in STUDIES.items():
        bounds = {column: ends for column, ends in BOUNDS.items() if column in settings["formula"]}
        privacy = {"epsilon": arguments.epsilon, "bounds": bounds}
        strategy = "describe" if name == "describe" else "newton"
        analysis = analysis_of(study_with({"strategy": strategy, "levels": LEVELS, **settings, **privacy}))
        rehearse = rehearsal_of(analysis)
        assert rehearse is not None
        schema = planned(analysis.study, {}, has_site_files=False).schema
        exact = half_widths(name, sites)
        private = pd.DataFrame([half_widths(name, sites, **privacy) for _ in range(arguments.studies)]).median()
        for (figure, _), with_noise, without_noise in forecast(rehearse, schema, arguments.rows, len(SITES)):
            widths = (with_noise, private[figure], without_noise, exact[figure])
            lines.append([name, figure, *(f"{width:.3g}" for width in widths)])
    header = ["study", "figure", "forecast", "private studies", "forecast without noise", "exact study"]
    print(markdown(f"Half-widths for {arguments.rows:,} rows at epsilon {arguments.epsilon:g}", header, lines))


if __name__ == "__main__":
    main()
