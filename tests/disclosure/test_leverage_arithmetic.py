"""Leverages against hat matrices that are made whole."""

from dataclasses import replace

import numpy as np
import pytest

from dsml_flower.disclosure import hat_matrix
from dsml_flower.disclosure.hat_matrix import ModelRows, is_plainly_below, patients_above, root_of
from dsml_flower.models.matrix import Matrix


def by_brute_force(X, weights, patients):
    weighted = np.sqrt(weights)[:, None] * X
    hat = weighted @ np.linalg.pinv(weighted, 1e-10)
    return np.array(
        [np.linalg.eigvalsh(hat[np.ix_(patients == one, patients == one)])[-1] for one in np.unique(patients)]
    )


def ours(X, weights, patients, sites, limit=0.0, **how):
    parts = [
        ModelRows(Matrix.of_array(X[sites == site]), weights[sites == site], patients[sites == site], **how)
        for site in np.unique(sites)
    ]
    root = root_of(sum(part.products() for part in parts))
    return np.array([patient.leverage for part in parts for patient in patients_above(part, root, limit)])


@pytest.fixture
def rows():
    random = np.random.default_rng(0)
    patients = np.sort(random.integers(0, 40, 90))
    X = np.column_stack([random.lognormal(size=(90, 3)), np.eye(3)[random.integers(0, 3, 90)]])
    X = np.column_stack([X, X[:, 0] - 2 * X[:, 1]])
    return X, random.uniform(0.2, 3, 90), patients, patients // 10


def test_a_patients_leverage_is_the_largest_eigenvalue_of_their_block(rows):
    X, weights, patients, _ = rows
    np.testing.assert_allclose(ours(*rows), by_brute_force(X, weights, patients), rtol=1e-6)


def test_within_sites_it_is_that_of_a_model_with_an_intercept_for_each(rows):
    X, weights, patients, sites = rows
    expected = by_brute_force(np.column_stack([X, np.eye(4)[sites]]), weights, patients)
    np.testing.assert_allclose(ours(*rows, within_site=True, shows_intercept=True), expected, rtol=1e-6)


def test_beside_a_withheld_intercept_it_is_the_share_of_the_information_that_goes_with_the_patient(rows):
    X, weights, patients, sites = rows
    X = X[:, :5]

    def information(kept):
        weighted, intercepts = (np.sqrt(weights * kept)[:, None] * matrix for matrix in (X, np.eye(4)[sites]))
        residuals = weighted - intercepts @ np.linalg.lstsq(intercepts, weighted, rcond=None)[0]
        return residuals.T @ residuals

    whole = information(patients >= 0)
    lost = [whole - information(patients != patient) for patient in np.unique(patients)]
    expected = [np.linalg.eigvals(np.linalg.solve(whole, matrix)).real.max() for matrix in lost]
    np.testing.assert_allclose(ours(X, weights, patients, sites, within_site=True), expected, rtol=1e-6)


@pytest.mark.parametrize(("apart", "expected"), [(0, []), (1e-3, [1]), (1, [1]), (1e6, [1])])
def test_a_direction_of_one_patient_is_found_however_short_and_a_collinear_one_is_not(apart, expected):
    x = np.random.default_rng(1).normal(size=(600, 2))
    X = np.column_stack([x, x[:, 0] / 3 - x[:, 1] + apart * (np.arange(600) == 7)])
    found = ours(X, np.ones(600), np.arange(600), np.arange(600) % 3, limit=0.9)
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize("width", [20, 210])
def test_the_shortcuts_for_many_rows_and_columns_miss_nobody(width, monkeypatch):
    monkeypatch.setattr(hat_matrix, "_VALUES_AT_ONCE", 5_000)
    monkeypatch.setattr(hat_matrix, "_SAMPLE_ROWS_FOR_A_COLUMN", 2)
    X = np.random.default_rng(2).normal(size=(1_500, width))
    plain = ModelRows(Matrix.of_array(X), np.ones(1_500), None)
    X[701, 3] = 125
    far = replace(plain, X=Matrix.of_array(X))
    (patient,) = patients_above(far, root_of(far.products()), 0.9)
    assert patient.rows.tolist() == [701] and 0.9 < patient.leverage < 0.95
    assert not is_plainly_below(far, 0.9)
    monkeypatch.setattr(hat_matrix, "_SAMPLE_ROWS_FOR_A_COLUMN", 700 // width)
    assert is_plainly_below(plain, 0.9)
