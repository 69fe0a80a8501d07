from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest
from kit.methods import frame_of, halves, points, pooled_points, run
from scipy.optimize import approx_fprime
from sklearn import datasets
from sklearn.metrics.pairwise import rbf_kernel

from dsml_flower.disclosure.policy import UNRESTRICTED, Policy
from dsml_flower.methods.svm.landmark import server, warm_start
from dsml_flower.methods.svm.landmark.hinge import STEP_FRACTIONS
from dsml_flower.methods.svm.landmark.lbfgs import Descent
from dsml_flower.methods.svm.landmark.messages import HingeGradient
from dsml_flower.methods.svm.landmark.pairs import Pairs
from dsml_flower.methods.svm.landmark.site import hinge_gradient
from dsml_flower.strategies import LandmarkSVM
from dsml_flower.support import cores
from dsml_flower.support.errors import InputError
from dsml_flower.trainers import OvoSVM
from dsml_flower.trainers.clusters import cluster_means
from dsml_flower.trainers.kernel import Kernel
from dsml_flower.trainers.tiles import KernelTiles


def made(training, columns, **shape):
    """With many test rows, so that a point of accuracy is more than chance."""
    table = frame_of(*datasets.make_classification(training + 3_000, columns, random_state=3, **shape))
    return table[:training], table[training:]


def duplicates():
    X, y = datasets.make_classification(200, 8, n_informative=5, n_classes=3, random_state=0)
    drawn = np.random.default_rng(0).integers(len(y), size=2_000)
    return halves(X[drawn], y[drawn])


def categories():
    random = np.random.default_rng(0)
    X = random.integers(3, size=(2_000, 5))
    return halves(np.array(list("abc"))[X], ((X[:, 0] == X[:, 1]) | (X[:, 2] == 0)) ^ (random.random(len(X)) < 0.05))


def stages():
    """Ordered classes, of which the middle ones lie between the others."""
    X, score = datasets.make_friedman1(5_000, 8, noise=1, random_state=0)
    table = frame_of(X, np.digitize(score, np.quantile(score, [0.2, 0.4, 0.6, 0.8])))
    return table[:2_000], table[2_000:]


TABLES = {
    "digits": lambda: halves(*datasets.load_digits(return_X_y=True)),
    "cancer": lambda: halves(*datasets.load_breast_cancer(return_X_y=True)),
    "noisy": lambda: made(1_000, 20, n_informative=6, n_classes=3, flip_y=0.2),
    "imbalanced": lambda: made(1_000, 40, n_informative=10, weights=[0.9]),
    "wide": lambda: made(1_000, 100, n_informative=10),
    "duplicates": duplicates,
    "categories": categories,
    "stages": stages,
    "many classes": lambda: halves(*datasets.make_blobs(2_000, 4, centers=22, cluster_std=1.5, random_state=0)),
}


@pytest.mark.parametrize("skew", [pytest.param(None, marks=pytest.mark.slow), 0.1])
@pytest.mark.parametrize("name", TABLES)
def test_within_a_point_of_pooled_training(name, skew):
    train, test = TABLES[name]()
    result = run(LandmarkSVM(C=10), train, skew=skew)
    assert points(result.model, test) >= pooled_points(train, test, C=10) - 1
    assert result.report["trips"] <= 10
    assert result.report["rows_disclosed"] == 0


@pytest.mark.parametrize(
    "settings",
    [
        {"C": 0.01},
        {"C": 1},
        {"C": 1000},
        {"C": 10, "gamma": 0.005},
        {"C": 10, "gamma": 0.5},
        {"kernel": "linear"},
        {"C": 10, "kernel": "poly"},
        {"kernel": "poly", "degree": 2, "coef0": 1},
    ],
    ids=str,
)
def test_other_settings(settings):
    train, test = made(600, 8, n_informative=5, class_sep=1.5)
    ours = points(run(LandmarkSVM(**settings), train, skew=0.1).model, test)
    assert ours >= pooled_points(train, test, **settings) - 1


@pytest.mark.parametrize("settings", [{"C": 1000, "gamma": 0.001}, {"C": 100, "gamma": 0.005}], ids=str)
def test_a_wide_kernel_with_a_hard_margin(settings):
    train, test = stages()
    assert points(run(LandmarkSVM(**settings), train).model, test) >= pooled_points(train, test, **settings) - 1


def test_a_loss_that_still_falls_fast_is_not_settled():
    train, _ = made(1_500, 10, n_informative=6, weights=[0.98], flip_y=0, class_sep=1.5)
    found = run(LandmarkSVM(C=1000, rounds=5), train).report["convergence"]
    assert found["values"][-2] > 1.1 * found["values"][-1]
    assert not found["settled"]


def test_a_very_rare_class_with_balanced_weights_asks_for_more_trips():
    train, _ = made(3_000, 6, n_informative=4, weights=[0.996], flip_y=0)
    few, more = (run(LandmarkSVM(landmarks=200, rounds=rounds), train, class_weight="balanced") for rounds in (7, 25))
    assert any("`rounds" in warning for warning in few.report["warnings"])
    assert not any("`rounds" in warning for warning in more.report["warnings"])


def test_many_ordered_classes_are_learnt_in_pairs():
    table = frame_of(X := np.random.default_rng(0).random((3_000, 2)), (24 * X[:, 0]).astype(int))
    train, test = table[:1_500], table[1_500:]
    assert points(run(LandmarkSVM(C=10), train).model, test) >= pooled_points(train, test, C=10) - 3


def test_fits_beyond_the_bound_on_memory_give_the_same_model(monkeypatch):
    train, _ = made(300, 6, n_informative=4, n_classes=3)
    kept = run(LandmarkSVM(), train, cv=2).report["validation"]
    monkeypatch.setattr(warm_start, "_MAX_BYTES", 0)
    assert run(LandmarkSVM(), train, cv=2).report["validation"] == kept


def test_one_large_class_among_many_is_held_to_the_bound_on_memory(monkeypatch):
    monkeypatch.setattr(server, "_MAX_BYTES", 2e7)
    X, y = datasets.make_blobs([3_200, *[80] * 10], 8, cluster_std=4, random_state=0)
    (train, test), sizes, make = halves(X, y), [], warm_start.Geometry
    monkeypatch.setattr(server, "Geometry", lambda *given: sizes.append((made := make(*given)).size) or made)
    assert points(run(LandmarkSVM(landmarks=500), train).model, test) >= pooled_points(train, test) - 1
    assert sizes[0] < 1.1 * (2e7 + 24 * 500**2)


def test_one_landmark_serves_eight_classes():
    train, test = halves(*datasets.make_blobs(800, 4, centers=8, random_state=0))
    assert points(run(LandmarkSVM(landmarks=1), train).model, test) > 50


def test_a_linear_kernel_has_a_plane_for_each_pair():
    train, test = stages()
    ours = points(run(LandmarkSVM(kernel="linear"), train, skew=0.1).model, test)
    assert ours >= pooled_points(train, test, kernel="linear") - 1


def test_a_class_with_no_landmark_anywhere_is_learnt():
    centres = [[0, 0, 0], [4, 0, 0], [0, 4, 3]]
    train, test = (
        frame_of(*datasets.make_blobs([200, 200, rare], centers=centres, random_state=rare)) for rare in (12, 200)
    )
    result = run(LandmarkSVM(C=10), train)
    assert "'2' for a landmark" in result.report["warnings"][-1]
    assert points(result.model, test) >= pooled_points(train, test, C=10) - 1


def test_a_table_with_no_landmark_at_all_is_learnt():
    X = np.random.default_rng(0).integers(2, size=(400, 3))
    table = frame_of(X, X[:, 0] ^ (X[:, 1] & X[:, 2]))
    result = run(LandmarkSVM(C=10), table)
    assert result.report["landmarks"] == 0
    assert points(result.model, table) == 100


def test_the_model_does_not_depend_on_the_threads():
    train, test = made(500, 6, n_informative=4, n_classes=3)
    one, many = (run(LandmarkSVM(C=10), train, jobs=jobs).model.scores(test) for jobs in (1, 8))
    np.testing.assert_array_equal(one, many)


def test_validation_under_the_default_policy():
    train, test = made(400, 6, n_informative=4, class_sep=2)
    result = run(LandmarkSVM(C=10), train, cv=3, policy=Policy())
    overall = result.report["validation"]["overall"]
    # Each of the four sites has too few mistakes to count, so the accuracy is a bound.
    assert overall["accuracy"] is None
    assert 0.92 < overall["accuracy_over"] < points(result.model, test) / 100
    assert points(result.model, test) > 97 and "over 92.50%" in str(result)


def test_too_few_rounds_are_reported():
    report = run(LandmarkSVM(C=1000, rounds=1), duplicates()[0][:400]).report
    assert not report["convergence"]["settled"]
    assert "Raise `rounds`" in report["warnings"][0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"kernel": "sigmoid"}, "positive definite"), ({"kernel": "poly", "gamma": 1e9, "degree": 30}, "overflows")],
)
def test_unusable_kernels_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        run(LandmarkSVM(**settings), made(200, 5)[0])


@pytest.mark.parametrize("sizes", [(5, 0, 0, 0), (0, 2, 0, 3, 4), (2, 1, 3, 2)])
@pytest.mark.parametrize("device", ["cpu", "torch:cpu"])
def test_a_sites_sums_are_the_loss_and_its_gradient(sizes, device):
    if device != "cpu":
        pytest.importorskip("torch")
    random, pairs = np.random.default_rng(0), Pairs(sizes)
    X, y, Z = random.normal(size=(60, 3)), np.arange(60) % pairs.n_classes, random.normal(size=(sum(sizes), 3))
    coef, owners = random.normal(size=(2, pairs.starts[-1])), np.repeat(np.arange(-1, pairs.n_classes), sizes)

    def losses(flat):
        for (a, b), own in zip(
            combinations(range(pairs.n_classes), 2), np.split(flat, pairs.starts[1:-1]), strict=True
        ):
            decisions = rbf_kernel(X, Z[np.isin(owners, [-1, a, b])], gamma=0.4) @ own[:-1] + own[-1]
            slack = np.maximum(0, 1 - np.append(decisions[y == a], -decisions[y == b]))
            yield np.where(slack < 0.7, slack**2, 1.4 * slack - 0.49).sum()

    schema = SimpleNamespace(outcome=SimpleNamespace(count=pairs.n_classes))
    rows = SimpleNamespace(X=X, y=y, weights=np.ones(60), schema=schema, remember=lambda key, compute: compute())
    rows.site, rows.table, rows.on_totals = (
        SimpleNamespace(policy=UNRESTRICTED),
        SimpleNamespace(patient_numbers=None),
        False,
    )
    with cores.using(device=device):
        sums = hinge_gradient(
            HingeGradient(kernel=Kernel("rbf", 0.4), landmarks=Z, sizes=sizes, coef=coef, knee=0.7), rows
        )
    np.testing.assert_allclose(sums.loss, [list(losses(coef[0] + at * (coef[1] - coef[0]))) for at in STEP_FRACTIONS])
    np.testing.assert_allclose(sums.gradient, approx_fprime(coef[1], lambda at: sum(losses(at))), atol=1e-4)


def test_compiled_loops_stay_within_the_landmarks():
    tiles, tile, lines = KernelTiles(Kernel("rbf", 1.0), np.eye(3)), np.ones((2, 64)), np.ones((2, 4))
    for beyond in (
        lambda: tiles.times(tile, slice(0, 4), lines),
        lambda: tiles.add_rows(lines, lines, tile, slice(0, 4)),
    ):
        with pytest.raises(ValueError, match="beyond the landmarks"):
            beyond()


def test_descent_recovers_from_a_preconditioner_of_the_wrong_size():
    random = np.random.default_rng(0)
    root, targets = random.normal(size=(30, 6)), random.normal(size=(2, 30))
    descent = Descent(np.zeros(12), np.array([0, 6, 12]))
    for _ in range(30):
        errors = [
            (descent.point + at * (descent.trial - descent.point)).reshape(2, 6) @ root.T - targets
            for at in STEP_FRACTIONS
        ]
        descent.advance(np.square(errors).sum(axis=2) / 2, (errors[-1] @ root).ravel(), lambda vector: 1000 * vector)
    ridge = np.linalg.solve(root.T @ root + np.eye(6), root.T @ targets.T)
    np.testing.assert_allclose(descent.point, ridge.T.ravel(), atol=1e-5)


def test_every_mean_stands_for_five_distinct_rows():
    X = np.eye(83)  # so that a mean shows which rows it is made of
    y = np.repeat([0, 1, 2], [60, 19, 4])
    clusters = cluster_means(np.repeat(X, 3, axis=0), np.repeat(y, 3), np.zeros(249, int), 1_000, 1)
    members = clusters.means > 0
    assert members.sum(axis=1).min() >= 5
    np.testing.assert_array_equal(members.sum(axis=0), y < 2)
    np.testing.assert_array_equal(clusters.counts, 3 * members.sum(axis=1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "allowed"),
    [("pendigits", 0.5), ("letter", 0.5), ("sdss", 0.5), ("mfeat", 1), ("shuttle", 1), ("adult", 1)],
)
def test_public_tables(public, name, allowed):
    """simulations/skew.py has more seeds and splits. SVC takes minutes on the large tables, so our solver stands in.

    One of Mfeat's 400 test rows is 0.25 points.
    """
    train, test = public(name)
    result = run(LandmarkSVM(C=10), train, skew=0.1)
    peer = {"peer": OvoSVM} if len(train) > 20_000 else {}
    assert points(result.model, test) >= pooled_points(train, test, C=10, **peer) - allowed
    assert result.report["trips"] <= 10
