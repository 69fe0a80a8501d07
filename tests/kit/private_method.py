"""A small private method, and wards for it: nearest class means, from one noisy trip."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pandas as pd

from dsml_flower.extending import (
    Discloses,
    Fit,
    Logistic,
    Method,
    Needs,
    NoisyRequest,
    NoisySums,
    Sensitivity,
    Vectors,
    handles_privately,
)

STATED = {"epsilon": 1.0, "bounds": {"age": (20, 90)}, "levels": {"ward": ["a", "b"], "died": ["no", "yes"]}}
FLAGS = ("--epsilon", 1, "--bounds", "age=20:90", "--levels", "ward=a,b", "--levels", "died=no,yes")


def wards(sizes=(900, 431, 3, 0), seed=0):
    """Return a table for each site. Death grows likelier with age."""
    random = np.random.default_rng(seed)
    tables = {}
    for name, n_rows in zip(("bern", "leeds", "oslo", "pisa"), sizes, strict=False):
        age = random.uniform(20, 90, n_rows).round()
        died = random.random(n_rows) < 1 / (1 + np.exp((55 - age) / 10))
        ward = random.choice(["a", "b"], n_rows)
        tables[name] = pd.DataFrame({"age": age, "ward": ward, "died": np.where(died, "yes", "no")})
    return tables


def as_files(tables, folder):
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    return [folder / f"{name}.csv" for name in tables]


class NoisyClassSums(NoisySums):
    counts: Annotated[np.ndarray, Discloses("counts", "the noisy patients of each class"), Sensitivity(1.0)]
    sums: Annotated[np.ndarray, Discloses("moments", "the noisy sum of each class's rows"), Sensitivity(2.0)]


class SumClassesPrivately(NoisyRequest[NoisyClassSums], name="kit.SumClassesPrivately"):
    def shapes(self, schema):
        return {"counts": (2,), "sums": (2, schema.design.width)}


@handles_privately(SumClassesPrivately)
def sum_classes(request, rows):
    members = np.eye(2)[rows.y]
    return {"counts": Vectors(members), "sums": Vectors(members[:, :, None] * rows.X[:, None, :])}


@dataclass(kw_only=True)
class PrivateMeans(Method):
    def needs(self):
        return Needs(private_replies=(NoisyClassSums,))

    def train_privately(self, sites):
        total = sites.total(SumClassesPrivately(shares={"counts": 0.5, "sums": 0.5}))
        means = total.sums / np.maximum(total.counts, 1)[:, None]
        coef = np.column_stack([means, -np.square(means).sum(axis=1) / 2])
        return Fit(Logistic(coef[1:] - coef[0]), figures={"patients": total.counts.sum()})
