"""Small made-up tables with a label of classes, which most tests share."""

import numpy as np
import pandas as pd


def patients(rows=120, seed=0, classes=("no", "yes")):
    """Numbers, a category and missing values, with a label that depends on them."""
    random = np.random.default_rng(seed)
    age, dose = random.normal(60, 10, rows).round(1), random.normal(0, 1, rows).round(3)
    ward = random.choice(["east", "north", "west"], rows)
    risk = (age - 60) / 10 - dose + (ward == "west") + random.logistic(0, 0.6, rows)
    label = np.array(classes)[np.searchsorted(np.linspace(-2, 2.5, len(classes) + 1)[1:-1], risk)]
    return pd.DataFrame(
        {"age": age, "dose": np.where(random.random(rows) < 0.05, np.nan, dose), "ward": ward, "label": label}
    )


def rare_patients(rows, seed=0, share=0.04):
    """As `patients`, with about that share of events."""
    frame, random = patients(rows, seed), np.random.default_rng([seed, 1])
    risk = (
        (frame["age"] - 60) / 10 - frame["dose"].fillna(0) + (frame["ward"] == "west") + random.logistic(0, 0.6, rows)
    )
    return frame.assign(label=np.where(risk > risk.quantile(1 - share), "yes", "no"))


def hospitals(sizes=(120, 90, 150), **how):
    return {
        name: patients(rows, seed, **how)
        for seed, (name, rows) in enumerate(zip(("bern", "leeds", "oslo", "pisa"), sizes, strict=False))
    }


def write_sites(folder, sites):
    for name, frame in sites.items():
        frame.to_csv(folder / f"{name}.csv", index=False)
    return [folder / f"{name}.csv" for name in sites]
