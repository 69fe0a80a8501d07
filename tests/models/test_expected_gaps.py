"""A new gap is worth a remark only in a column that had none in training, or too few for a model file to say so."""

import warnings

import numpy as np
import pytest
from kit.hospitals import hospitals, patients
from kit.policies import MASKED_ON_TOTALS

from dsml_flower import load_model, simulate
from dsml_flower.strategies import OneShotSGD, Regression


def with_gaps(n_gaps):
    sites = {name: frame.assign(dose=frame["dose"].fillna(0)) for name, frame in hospitals().items()}
    sites["bern"].loc[: n_gaps - 1, "age"] = np.nan
    return sites


def remarks(model, rows):
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        model.predict(rows)
    return " ".join(str(warning.message) for warning in said)


def test_only_the_gaps_that_training_lacked_are_named(tmp_path):
    simulate(OneShotSGD(), with_gaps(5), label="label").model.save(tmp_path / "model.npz")
    model = load_model(tmp_path / "model.npz")
    assert not remarks(model, patients(1).assign(age=np.nan, dose=0))
    said = remarks(model, patients(100).assign(age=[np.nan, *[60] * 99]))
    assert "of 'dose' as the training mean" in said and "'age'" not in said
    assert "'age' is wholly missing" in remarks(model, patients(100).assign(age=np.nan))


@pytest.mark.parametrize("settings", [{}, MASKED_ON_TOTALS], ids=["no policy", "on totals"])
@pytest.mark.parametrize("n_gaps", [4, 5])
def test_a_model_does_not_tell_that_a_few_patients_had_a_gap(n_gaps, settings):
    model = simulate(Regression(C=1), with_gaps(n_gaps), label="label", **settings).model
    assert model._schema.design.feature("age").had_gaps == (n_gaps == 5)


def test_nor_if_they_have_many_rows():
    sites = {
        name: frame.assign(patient=[f"{name}{row // 3}" for row in frame.index])
        for name, frame in with_gaps(12).items()
    }
    model = simulate(Regression(C=1), sites, label="label", group="patient", **MASKED_ON_TOTALS).model
    assert not model._schema.design.feature("age").had_gaps
