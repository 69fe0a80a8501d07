"""Each column's share of a score."""

import io

import numpy as np
import pandas as pd
import pytest
from kit.hospitals import hospitals, patients, write_sites
from kit.made_up_additive import AGE, AGE_WITH_WARD, DOSE, INTERCEPT, WARD, made_up_model
from kit.paths import STORED
from kit.running import command

from dsml_flower import InputError, load_model, simulate
from dsml_flower.strategies import DSVM, Regression

NEW = patients(12, seed=9).set_axis(range(100, 112))
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def printed(model, folder, rows=NEW):
    model.save(folder / "model.npz")
    (file,) = write_sites(folder, {"new": rows})
    shown = command("predict", folder / "model.npz", file, "--shares")
    return pd.read_csv(io.StringIO(shown.out)), shown.err


def test_a_pair_is_split_evenly_between_its_columns():
    shares = made_up_model().shares(pd.DataFrame({"age": [70], "dose": np.nan, "ward": "west"}))
    half = AGE_WITH_WARD[2] / 2
    expected = {"(baseline)": INTERCEPT, "age": AGE[2] + half, "dose": DOSE[2], "ward": WARD[1] + half}
    assert shares.iloc[0].to_dict() == expected


def test_the_command_writes_the_score_that_they_add_up_to(tmp_path):
    table, said = printed(made_up_model(), tmp_path)
    assert table.columns[3:].tolist() == ["score", "baseline", "share_age", "share_dose", "share_ward"]
    np.testing.assert_allclose(table.iloc[:, 4:].sum(axis=1), table["score"])
    assert "the log odds of 'yes'" in said


def test_more_classes_have_shares_for_each_and_the_command_explains_the_lead(tmp_path):
    model = made_up_model(("a", "=b", "c"))
    shares = model.shares(NEW)
    assert shares.index.equals(NEW.index)
    sums = np.column_stack([shares[label].sum(axis=1) for label in model.classes])
    np.testing.assert_allclose(sums, model.decision_function(NEW))
    table, _ = printed(model, tmp_path)
    ranked = np.sort(sums, axis=1)
    np.testing.assert_allclose(table.loc[:, "baseline":].sum(axis=1), ranked[:, -1] - ranked[:, -2])
    assert (table["runner_up"] != table["prediction"]).all() and set(table["runner_up"]) <= {"a", "'=b", "c"}


def test_a_regressions_are_its_coefficients_times_the_distance_from_the_mean():
    sites = hospitals()
    model = simulate(Regression(), sites, formula="label ~ age + ward").model
    coef = dict(zip(model.coef_names, model.coef_[0], strict=True))
    shares = model.shares(NEW)
    np.testing.assert_allclose(shares["age"], coef["age"] * (NEW["age"] - pd.concat(sites)["age"].mean()))
    np.testing.assert_allclose(shares["ward"], [coef[f"ward={ward}"] for ward in NEW["ward"]])


@pytest.mark.parametrize("sample", ["3/count", "5/dot", "5/mixed-logistic", "1/logistic"])
def test_those_of_any_linear_model_add_up(sample):
    model, rows = load_model(STORED / f"{sample}.npz"), STORED / "1" / "rows.csv"
    decisions = model.decision_function(rows, site="oslo")
    shares = model.shares(rows, site="oslo").to_numpy()
    np.testing.assert_allclose(shares.reshape(*decisions.shape, -1).sum(axis=-1), decisions, atol=1e-12)


@pytest.mark.slow
def test_a_linear_svm_of_two_classes_has_them():
    model = simulate(DSVM(kernel="linear"), hospitals(), label="label").model
    np.testing.assert_allclose(model.shares(NEW).sum(axis=1), model.decision_function(NEW), atol=1e-5)


@pytest.mark.parametrize("sample", ["1/pairwise", "1/ensemble", "5/proportional-odds"])
def test_any_other_model_is_refused_by_name(sample):
    with pytest.raises(InputError, match=f"'{sample[2:]}', is no sum over its columns"):
        load_model(STORED / f"{sample}.npz").shares(NEW)
