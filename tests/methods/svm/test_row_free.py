"""A lone site's ensemble is that site's published model."""

import numpy as np
import pytest
from kit.methods import frame_of, halves, points, run
from sklearn.datasets import load_digits, load_wine

from dsml_flower.strategies import EnsembleSVM


def mean_loss(train, test, **settings):
    losses = []
    for site in range(4):
        models = [run(EnsembleSVM(**settings, row_free=free), {"a": train[site::4]}).model for free in (False, True)]
        losses.append(points(models[0], test) - points(models[1], test))
    return float(np.mean(losses))


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_a_row_free_model_loses_little(kernel):
    """These sites are smaller than Mfeat's: five or six means must stand for a class."""
    table = frame_of(*load_digits(return_X_y=True)).sample(frac=1, random_state=0)
    assert mean_loss(table[:1_300], table[1_300:], C=10, kernel=kernel) <= (2.5 if kernel == "rbf" else 0)


@pytest.mark.parametrize("kernel", ["rbf", "poly", "sigmoid"])
def test_a_site_too_small_for_any_mean_still_takes_part(kernel):
    train, test = halves(*load_wine(return_X_y=True))
    strategy, large = EnsembleSVM(kernel=kernel, coef0=0.5, row_free=True), train[5:]
    result = run(strategy, {"a": large, "b": large, "tiny": train[:5]})
    assert (len(result.report["sites"]), result.report["rows_disclosed"]) == (3, 0)
    assert points(result.model, test) > 85


@pytest.mark.slow
@pytest.mark.parametrize(("name", "allowed"), [("pendigits", 0.3), ("sdss", 0.3), ("letter", 1.0), ("mfeat", 1.5)])
def test_public_tables(public, name, allowed, record_property):
    record_property("loss", loss := mean_loss(*public(name), C=10))
    assert loss <= allowed
