"""Small fitted models of every kind, for the tests of export."""

from functools import cache

import numpy as np

from dsml_flower import simulate
from dsml_flower.strategies import DSVM, CascadeSVM, EnsembleSVM, LandmarkSVM, NewtonLogistic, OneShotSGD, Regression
from kit.common import hospitals

TWO, THREE = ("no", "yes"), ("a", "b", "c")
FORMULA = "~ spline(age, 3) * ward + log(weight) + I((dose - 1)^2 / 2) + C(stage)"
MODELS = {
    "newton": (NewtonLogistic(C=1), TWO, {}),
    "newton, 3": (NewtonLogistic(C=1), THREE, {"scaling": "none"}),
    "newton, threshold": (NewtonLogistic(), TWO, {"threshold": 0.3}),
    "newton, recalibrated": (NewtonLogistic(), TWO, {"class_weight": "balanced", "probability": True}),
    "newton, formula": (NewtonLogistic(C=1), TWO, {"formula": "label" + FORMULA}),
    "newton, codes": (NewtonLogistic(C=1), TWO, {"missing": ["age=60"], "recode": ["ward:east=west", "stage:1=2,2=1"]}),
    "sgd, 3, probability": (OneShotSGD(), THREE, {"class_weight": "balanced", "probability": True}),
    "dsvm": (DSVM(), TWO, {"threshold": "sensitivity=0.9"}),
    "dsvm, linear": (DSVM(kernel="linear"), THREE, {}),
    "dsvm, row-free": (DSVM(row_free=True, kernel="sigmoid", gamma=0.05), TWO, {}),
    "cascade, 3": (CascadeSVM(kernel="poly", coef0=1), THREE, {}),
    "cascade, 3, probability": (CascadeSVM(), THREE, {"probability": True}),
    "ensemble": (EnsembleSVM(), TWO, {"probability": True}),
    "ensemble, 3": (EnsembleSVM(), THREE, {}),
    "landmark": (LandmarkSVM(), TWO, {"probability": True}),
    "landmark, 3": (LandmarkSVM(), THREE, {}),
    "gaussian": (Regression(family="gaussian"), TWO, {"formula": "visits ~ age + ward + sqrt(weight)"}),
    "poisson": (Regression(family="poisson"), TWO, {"formula": "visits ~ age + ward", "exposure": "weight"}),
    "cox": (Regression(family="cox"), TWO, {"formula": "label" + FORMULA, "time": "days", "positive": ["yes"]}),
}


def widened(frame, seed=0):
    random, rows = np.random.default_rng(seed), len(frame)
    more = {
        "weight": random.uniform(50, 90, rows),
        "stage": random.integers(1, 4, rows),
        "visits": random.poisson(3, rows),
    }
    return frame.assign(**more, days=random.exponential(100, rows), age=frame["age"].round())


@cache
def model_of(name):
    strategy, classes, settings = MODELS[name]
    sites = {site: widened(rows) for site, rows in hospitals((120, 90, 150, 80), classes=classes).items()}
    if name.startswith("ensemble"):  # its members then know different classes
        sites["pisa"] = sites["pisa"][sites["pisa"]["label"] != classes[0]]
    label = {} if "formula" in settings else {"label": "label", "categorical": ["stage"]}
    return simulate(strategy, sites, **label, **settings).model
