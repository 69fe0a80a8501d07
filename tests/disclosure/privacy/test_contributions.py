"""Clipping: what each kind of contribution adds up to, and that no patient can add more than the sensitivity."""

import tracemalloc

import numpy as np
import pytest

from dsml_flower.disclosure.privacy import contributions
from dsml_flower.disclosure.privacy.contributions import UNITS, InCells, Products, Vectors, weights_of_rows
from dsml_flower.protocol import ring

SIZES = [3, 1, 4]
WEIGHTS = np.array([0.5, 2.0, -1.0])
EXTREMES = [np.nan, np.inf, -np.inf, 1.7e308, -1e200, 1e155, 1e-320, 0.0, 1.0, -1.0, 3.0]


def in_cells(matrix):
    """Take each row's cells from its own values, as a handler would. Some are out of range."""
    codes = (np.nan_to_num(matrix).clip(-9, 9).T * 100 % 6).astype(np.int8) - 1
    return InCells(codes, SIZES, matrix, WEIGHTS)


KINDS = {"vectors": Vectors, "products": Products, "cells": in_cells}


def spelled_out(contribution):
    """Return each row's whole contribution, which the code itself never forms."""
    if isinstance(contribution, Vectors):
        return contribution.matrix
    if isinstance(contribution, Products):
        return np.einsum("ij,ik->ijk", contribution.matrix, contribution.matrix)
    terms = zip(contribution.codes, SIZES, WEIGHTS, strict=True)
    members = np.hstack([weight * (codes[:, None] == np.arange(size)) for codes, size, weight in terms])
    return np.einsum("ic,if->icf", members, contribution.values)


def total_of(contribution, sensitivity, patients=None):
    return contribution.total(sensitivity, weights_of_rows(patients, contribution.n_rows))


@pytest.mark.parametrize("kind", KINDS)
def test_a_total_is_the_sum_of_each_patients_mean_of_clipped_rows(kind, monkeypatch):
    monkeypatch.setattr(contributions, "_BLOCK_ENTRIES", 100)
    rng = np.random.default_rng(0)
    contribution = KINDS[kind](rng.normal(size=(200, 3)))
    patients = rng.integers(90, size=200)
    expected = 0
    for row, patient in zip(spelled_out(contribution), patients, strict=True):
        expected += row * 2.5 / max(np.linalg.norm(row), 2.5) / np.sum(patients == patient)
    total = total_of(contribution, 2.5, patients)
    assert total.dtype == np.int64
    np.testing.assert_allclose(total * 2.5 / UNITS, expected, atol=5e-3 if kind == "products" else 1e-6)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("sensitivity", [1e-3, 1.0, 7.0])
def test_no_patient_moves_a_total_by_more_than_the_sensitivity(kind, sensitivity):
    rng = np.random.default_rng(1)
    others = rng.normal(size=(30, 3))
    without = total_of(KINDS[kind](others), sensitivity)
    largest = 0
    for n_rows in rng.choice([1, 1, 2, 3, 7, 49, 1000], 60):
        own = rng.choice(EXTREMES, size=(rng.choice([1, n_rows]), 3)) * np.ones((n_rows, 1))
        order = rng.permutation(30 + n_rows)
        patients = np.append(np.arange(30), np.full(n_rows, 30))[order]
        moved = total_of(KINDS[kind](np.vstack([others, own])[order]), sensitivity, patients) - without
        largest = max(largest, sum(int(entry) ** 2 for entry in moved.ravel()))
    assert 0.999 * UNITS**2 < largest <= UNITS**2


@pytest.mark.parametrize("kind", KINDS)
def test_a_row_that_is_not_finite_adds_nothing_and_no_rows_add_zeros(kind):
    matrix = np.array([[0.01, np.nan, 0.02], [np.inf, 0.01, 0.03], [0.02, 0.01, -np.inf]])
    total = total_of(KINDS[kind](matrix), 1.0)
    assert not total.any()
    np.testing.assert_array_equal(total_of(KINDS[kind](matrix[:0]), 1.0), total, strict=True)


def test_a_huge_row_keeps_its_direction():
    np.testing.assert_allclose(total_of(Vectors(np.array([[3e300, -4e300]])), 1.0) / UNITS, [0.6, -0.8])


def test_cells_without_values_count_patients():
    counts = InCells(np.array([[0, 1, 1, -1], [0, 0, -1, -1]]), [2, 1])
    np.testing.assert_allclose(total_of(counts, 2**0.5) * 2**0.5 / UNITS, [1, 2, 2])


def test_no_rows_outer_product_is_formed():
    matrix = np.ones((4000, 60))
    tracemalloc.start()
    total_of(Products(matrix), 1.0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * matrix.nbytes


def test_totals_beyond_a_floats_digits_are_masked_exactly():
    values = np.array([2**62 + 1, -(2**62) - 3, 4097, -1, 0])
    almost = np.array([2**62, -(2**62), 0, 0, 0])
    assert list(ring.values_of(ring.limbs_of(values) + ring.limbs_of(-almost))) == [1, -3, 4097, -1, 0]
    small = np.array([5, -4097, 2**52])
    np.testing.assert_array_equal(ring.carried(ring.limbs_of(small)), ring.carried(ring.limbs_of(small * 1.0)))
