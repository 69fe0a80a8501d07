"""The sites' first and second derivatives are those of the loss that they send, which Newton's few trips rest on."""

import numpy as np
import pytest
from scipy import integrate, stats

from dsml_flower.families.likelihoods.row_losses import LogisticLoss, PoissonLoss
from dsml_flower.methods.regression.mixed import symmetric
from dsml_flower.methods.regression.mixed.laplace import find_mode, laplace
from dsml_flower.methods.regression.mixed.levels import Covariance, GroupedRows, Groups, Level
from dsml_flower.methods.regression.mixed.products import condensed, products_at
from dsml_flower.methods.regression.mixed.profile import profile
from dsml_flower.methods.regression.mixed.quadrature import quadrature

SIZES = np.repeat([1, 2, 3, 5, 9], 3)
N_FIXED = 3
STEP = 1e-5


def rows_of(*effects, sizes=SIZES):
    """Each of `effects` lists a level's columns of X, whose last is the ones. The last level is that of the groups."""
    random = np.random.default_rng(0)
    n_rows = sizes.sum()
    X = np.vstack([random.normal(size=(N_FIXED - 1, n_rows)), np.ones(n_rows)])
    groups = [Groups.of_sizes(np.array([n_rows])), Groups.of_sizes(sizes)][-len(effects) :]
    levels = [Level(level, X[columns]) for level, columns in zip(groups, effects, strict=True)]
    y, weights = random.integers(0, 2, (2, n_rows)) + np.array([[0.0], [1.0]])
    return GroupedRows(levels, X, y, weights, np.zeros(n_rows))


def covariances_near(rows, sd):
    """Return the covariances as a function of the packed entries."""
    random = np.random.default_rng(1)
    orders = [len(level.Z) for level in rows.levels]
    pairs = [sd * (np.eye(order) + random.normal(0, 0.3, (2, order, order))) for order in orders]

    def at(entries):
        changes = zip(pairs, symmetric.unpacked(entries, orders), strict=True)
        return [Covariance(symmetric.root_of(R @ R.T + B @ change @ B.T), B) for (R, B), change in changes]

    return at, sum(map(symmetric.packed_size, orders))


def assert_derivatives(function, size):
    _, gradient, hessian = function(np.zeros(size))
    ends = [(function(STEP * axis), function(-STEP * axis)) for axis in np.eye(size)]
    np.testing.assert_allclose(gradient, [(up[0] - down[0]) / (2 * STEP) for up, down in ends], atol=1e-6)
    np.testing.assert_allclose(hessian, [(up[1] - down[1]) / (2 * STEP) for up, down in ends], atol=1e-6)


@pytest.mark.parametrize("law", [LogisticLoss(), PoissonLoss()])
@pytest.mark.parametrize(
    ("effects", "sd", "sizes"),
    [
        (([2],), 8, SIZES),  # where the quadrature is off, so that the nodes' movement counts
        (([0],), 1, SIZES),
        (([2],), 1, np.array([1, 1700])),  # a group of more rows than are taken at once
        (([2, 0],), 1, SIZES),
        (([2, 1], [2, 0]), 1, SIZES),
    ],
)
def test_of_the_marginal_loss(law, effects, sd, sizes):
    rows = rows_of(*effects, sizes=sizes)
    covariances_at, n_entries = covariances_near(rows, sd)

    def loss(parameters):
        covariances = covariances_at(parameters[N_FIXED:])
        mode = find_mode(rows, law, parameters[:N_FIXED] + 0.3, covariances)
        return quadrature(rows, law, mode, covariances[0]) if n_entries == 1 else laplace(rows, law, mode)

    assert_derivatives(loss, N_FIXED + n_entries)


@pytest.mark.parametrize("reml", [True, False])
def test_of_a_linear_models_loss(reml):
    rows = rows_of([2, 1], [2, 0])
    covariances_at, n_entries = covariances_near(rows, 1)

    def loss(entries):
        best = profile(products_at(condensed(rows), covariances_at(entries)), rows.weights.sum(), reml)
        information = best.observed_information()
        mixed = information[-1, :-1]
        return best.loss, best.gradient, information[:-1, :-1] - np.outer(mixed, mixed) / information[-1, -1]

    assert_derivatives(loss, n_entries)


@pytest.mark.parametrize(("sd", "tolerance"), [(0.001, 1e-9), (1, 1e-9), (3, 1e-4), (5, 2e-3)])
def test_the_quadrature_is_the_integral_for_a_few_binary_rows(sd, tolerance):
    law = LogisticLoss()
    for y in ([0, 0], [0, 1], [1, 1, 1], [0, 0, 0, 0, 0], [1, 0, 0, 0, 0]):
        ones = np.ones((1, len(y)))
        rows = GroupedRows([Level(Groups.of_sizes(np.array([len(y)])), ones)], ones, np.array(y), ones[0], 0 * ones[0])
        covariance = Covariance(np.array([[sd]], float), np.eye(1))
        ours = quadrature(rows, law, find_mode(rows, law, -np.ones(1), [covariance]), covariance).loss
        grid = np.linspace(-10, 10, 4001)
        likelihoods = np.exp(-law.loss(rows.y[:, None], sd * grid - 1).sum(axis=0))
        assert ours == pytest.approx(
            -np.log(integrate.trapezoid(likelihoods * stats.norm.pdf(grid), grid)), abs=tolerance
        )
