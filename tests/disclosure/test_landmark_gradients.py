"""A row can be worked out of a hinge gradient, and cannot under a policy."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from kit.policies import ON_TOTALS
from sklearn import datasets
from sklearn.metrics.pairwise import rbf_kernel

from dsml_flower import simulate
from dsml_flower.disclosure.policy import UNRESTRICTED, Policy
from dsml_flower.methods.svm.landmark.messages import HingeGradient
from dsml_flower.methods.svm.landmark.site import hinge_gradient
from dsml_flower.strategies import LandmarkSVM
from dsml_flower.trainers.kernel import Kernel

GAMMA = 0.05
RANDOM = np.random.default_rng(0)
Y = np.repeat([0, 1], 30)
X = RANDOM.normal(size=(60, 4)) + 4 * Y[:, None]
LANDMARKS = X[::3] + RANDOM.normal(size=(20, 4))
KERNEL = np.column_stack([rbf_kernel(X, LANDMARKS, gamma=GAMMA), np.ones(60)])
SEPARATING = np.linalg.solve(KERNEL.T @ KERNEL + np.eye(21), KERNEL.T @ (1.0 - 2 * Y))
MARGINS = (1 - 2 * Y) * (KERNEL @ SEPARATING)
NEAREST = np.argsort(MARGINS)


def sums(policy, on_the_margin, kept=slice(None), patient_numbers=None):
    """At coefficients that leave just so many rows on the margin."""
    coef = SEPARATING / MARGINS[NEAREST[on_the_margin - 1 : on_the_margin + 1]].mean()
    rows = SimpleNamespace(
        X=X[kept],
        y=Y[kept],
        training_indices=np.arange(60)[kept],
        weights=np.ones(60)[kept],
        table=SimpleNamespace(patient_numbers=patient_numbers),
        site=SimpleNamespace(policy=policy),
        on_totals=policy.on_totals,
        schema=SimpleNamespace(outcome=SimpleNamespace(count=2)),
        remember=lambda key, compute: compute(),
    )
    request = HingeGradient(
        kernel=Kernel("rbf", GAMMA), landmarks=LANDMARKS, sizes=(20, 0, 0), coef=np.array([coef, coef]), knee=1.0
    )
    return hinge_gradient(request, rows)


def distance_to_a_row(gradient):
    """One row's gradient is a multiple of exp(-gamma |x - z|^2), whose logarithm is linear in x."""
    logs = np.log(np.abs(gradient[:-1])) + GAMMA * np.square(LANDMARKS).sum(axis=1)
    guess = np.linalg.lstsq(np.column_stack([2 * GAMMA * LANDMARKS, np.ones(20)]), logs)[0][:4]
    return np.linalg.norm(X - guess, axis=1).min()


def test_the_only_row_on_the_margin_is_worked_out_without_a_policy():
    assert distance_to_a_row(sums(UNRESTRICTED, 1).gradient) < 1e-6


@pytest.mark.parametrize("policy", [Policy(), ON_TOTALS])
def test_neither_a_gradient_nor_a_difference_of_two_gives_a_row(policy):
    gradients = [sums(policy, on_the_margin).gradient for on_the_margin in range(1, 8)]
    for gradient in [*gradients, *np.diff(gradients, axis=0)]:
        assert distance_to_a_row(gradient) > 0.2


def test_a_class_of_few_patients_adds_nothing():
    three_rows = NEAREST[Y[NEAREST] == 1][:3]
    assert sums(UNRESTRICTED, 20, three_rows).gradient.any()
    for found in (sums(Policy(), 20, three_rows), sums(Policy(), 20, slice(30), np.arange(60) // 10)):
        assert not found.gradient.any() and not found.loss.any()


def test_a_row_far_on_the_wrong_side_does_not_carry_the_loss(monkeypatch):
    usual = sums(Policy(), 30)
    monkeypatch.setitem(globals(), "Y", np.where(np.arange(60) == NEAREST[-1], 1 - Y, Y))
    assert sums(UNRESTRICTED, 1).loss[-1, 0] > 1
    assert sums(Policy(), 30).loss[-1, 0] < 2 * usual.loss[-1, 0]


def accuracy(train, test, policy):
    model = simulate(LandmarkSVM(), train, label="label", sites=3, policy=policy).model
    return np.mean(model.predict(test) == test["label"])


@pytest.mark.parametrize("policy", [Policy(), ON_TOTALS])
def test_a_small_sample_of_separate_classes_is_learnt_as_well(policy):
    features, labels = datasets.make_blobs(1090, 4, centers=3, cluster_std=2, random_state=1)
    table = pd.DataFrame(features).add_prefix("x").assign(label=labels)
    assert accuracy(table[:90], table[90:], policy) >= accuracy(table[:90], table[90:], None) - 0.005


@pytest.mark.slow
@pytest.mark.parametrize("policy", [Policy(), ON_TOTALS])
def test_pendigits_loses_less_than_a_point(data_dir, policy):
    train, test = (pd.read_csv(data_dir / "pendigits" / f"{name}.csv") for name in ("train", "test"))
    train = train.sample(1000, random_state=0)
    assert accuracy(train, test, policy) >= accuracy(train, test, None) - 0.01
