import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dsml_flower.trainers import pairwise
from dsml_flower.trainers.kernel import KERNEL_NAMES, Kernel
from dsml_flower.trainers.pairwise import PairwiseMachine
from dsml_flower.trainers.products import kernel_matrix

ROWS, VECTORS, COEF = (np.random.default_rng(count).normal(size=(count, 3)) for count in (200, 9, 9))


def machine(name="rbf"):
    return PairwiseMachine.over(Kernel(name, 0.5, 2, 0.1), [1, 4, 6], VECTORS, COEF[::-1], [0.1, -0.2, 0.3])


@pytest.mark.parametrize("name", KERNEL_NAMES)
def test_decisions_are_the_kernel_expansion_and_survive_storage(name):
    built = machine(name)
    expected = kernel_matrix(built.kernel, ROWS, VECTORS) @ COEF[::-1] + built.intercept
    assert_allclose(built.decision(ROWS), expected, atol=1e-5)
    assert_array_equal(PairwiseMachine.from_arrays(built.to_arrays()).decision(ROWS), built.decision(ROWS))


def test_a_linear_machine_holds_no_rows():
    assert machine("linear").vectors.shape == (0, 3)


@pytest.mark.parametrize(("decisions", "winner"), [([1, 1, 1], 1), ([-1, 1, 1], 4), ([1, -1, -1], 6), ([1, -9, 1], 1)])
def test_most_votes_win_and_a_tie_goes_to_the_lowest_class(decisions, winner):
    constant = PairwiseMachine.over(Kernel("rbf", 1.0), [1, 4, 6], VECTORS, 0 * COEF, decisions)
    assert constant.predict(ROWS[:1]).tolist() == [winner]


def test_blocks_change_nothing(monkeypatch):
    predicted, scores = machine().predict(ROWS), machine().scores(ROWS)
    monkeypatch.setattr(pairwise, "_DECISIONS_PER_BLOCK", 1)
    assert_array_equal(machine().predict(ROWS), predicted)
    assert_array_equal(machine().scores(ROWS), scores)
    assert machine().scores(ROWS[:0]).shape == (0, 3)


@pytest.mark.parametrize(
    ("key", "damage"),
    [
        ("kernel", lambda array: array + 7),
        ("classes", lambda array: array[::-1]),
        ("vectors", lambda array: array * np.nan),
        ("vectors", lambda array: array.astype(np.float32)),
        ("intercept", lambda array: array[1:]),
        ("coef_starts", lambda array: array * 2),
        ("coef_pairs", lambda array: array + 1),
        ("coef_pairs", lambda array: array - 1),
        ("coef_values", None),
    ],
)
def test_damaged_arrays_are_named(key, damage):
    arrays = machine().to_arrays()
    whole = arrays.pop(key)
    if damage:
        arrays[key] = damage(whole)
    with pytest.raises(ValueError, match=f"'{key}'"):
        PairwiseMachine.from_arrays(arrays)
