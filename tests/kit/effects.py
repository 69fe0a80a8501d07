"""A trial for the tests of standardised effects, and its figures as a table."""

import numpy as np
import pandas as pd

from kit.regression import cohort


def trial():
    """Cases are sampled more often than controls, so the weights depend on the outcome."""
    rows = cohort().drop(columns="seen")
    random = np.random.default_rng(1)
    rows = rows.assign(
        smokes=1 * (random.random(len(rows)) < 0.2 + 0.2 * rows.died),
        sampled=random.uniform(0.8, 1.2, len(rows)) * np.where(rows.died == 1, 1, 3),
        grade=np.digitize(rows.weight, [2800, 3200]) + 1,
        ward=rows.site + (rows.index % 10).astype(str),
        bmi_sd=(rows.bmi - 25) / 4,
    )
    wards = pd.factorize(rows.ward)[0]
    by_ward = random.normal(size=(2, wards.max() + 1))[:, wards]
    shift = 0.5 * (rows.arm == "B") + 0.2 * rows.bmi_sd + by_ward[0]
    died_first = (rows.event == 0) & (random.random(len(rows)) < 0.4)
    return rows.assign(
        status=rows.event + 2 * died_first,
        entered=np.floor(rows.days * random.uniform(0, 0.6, len(rows))) * (random.random(len(rows)) < 0.5),
        relapsed=1 * (1.5 * shift + random.logistic(size=len(rows)) > 1),
        visits=random.poisson(np.exp(0.6 * shift + 0.3 * by_ward[1] * rows.bmi_sd)),
    )


def trial_without_ids():
    return trial().drop(columns="patient")


def effects_of(run, measure="mean", **chosen):
    """The rows of one measure, and of one class or time."""
    effects = pd.DataFrame(run.report["effects"])
    for key, value in {"measure": measure, **chosen}.items():
        effects = effects[effects[key] == value]
    return effects.set_index("level")
