from fractions import Fraction

import numpy as np
import pytest

from dsml_flower.protocol import ring


def padded_total(parts, random):
    limbs = [ring.limbs_of(part) for part in parts]
    pad = random.integers(2**32, size=limbs[0].shape)
    sent = [ring.carried(one + sign * pad) for one, sign in zip(limbs, [1, -1, *[0] * len(limbs)], strict=False)]
    return ring.values_of(np.sum(sent, axis=0, dtype=np.int64))


def floats(random, size, least, most):
    return np.ldexp(random.uniform(0.5, 1, size) * random.choice([-1, 1], size), random.integers(least, most, size))


@pytest.mark.parametrize("seed", range(5))
def test_a_total_is_right_to_a_unit_for_each_site_in_any_order(seed):
    random = np.random.default_rng(seed)
    parts = [np.append(floats(random, 300, -70, 54), [0, -0.0, 5e-324, 1 - 2.0**53, -(2.0**-52)]) for _ in range(5)]
    exact = np.array([float(sum(map(Fraction, column))) for column in np.transpose(parts)])
    total = padded_total(parts, random)
    assert np.all(np.abs(total - exact) <= 2.5 * 2.0**-52 + 2 * np.spacing(np.abs(exact)))
    assert np.array_equal(total, padded_total(parts[::-1], random))


@pytest.mark.parametrize("seed", range(5))
def test_any_float_and_its_square_add_up_exactly(seed):
    random = np.random.default_rng(seed)
    values = [[*floats(random, 30, -1074, 1025), np.finfo(float).max, -5e-324] for _ in range(3)]
    parts = [np.array([[10**9 * Fraction(one), 10**9 * Fraction(one) ** 2] for one in own]).ravel() for own in values]
    assert list(padded_total(parts, random)) == list(sum(parts))


def test_a_thousand_sites_at_the_limit_do_not_wrap():
    assert padded_total([np.array([2.0**53 - 1, 1 - 2.0**53])] * 1000, np.random.default_rng(0)) == pytest.approx(
        [1000 * 2.0**53, -1000 * 2.0**53]
    )


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 2.0**53, -1e300, Fraction(2**2200)])
def test_what_does_not_fit_is_refused(value):
    with pytest.raises(ValueError, match="a value is"):
        ring.limbs_of(np.array([value]))
