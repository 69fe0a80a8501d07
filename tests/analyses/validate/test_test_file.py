"""A test file is held to the study's condition as a site's file is."""

import numpy as np
import pytest
from kit.hospitals import patients

from dsml_flower import InputError, evaluate, simulate
from dsml_flower.strategies import Regression


def table(seed, codes=(0, 1)):
    return patients(200, seed).assign(sex=np.resize(codes, 200))


@pytest.mark.parametrize("model", [{"formula": "label ~ age"}, {"formula": "dose ~ age", "family": "gaussian"}])
def test_other_codes_in_a_conditions_column_stop_the_run(model):
    sites, settings = {"bern": table(0), "oslo": table(1)}, {"where": "sex == 1", **model}
    with pytest.raises(InputError, match=r"The test file.*'sex'"):
        simulate(Regression(), sites, test=table(2, codes=(1, 2)), **settings)
    recoded = simulate(Regression(), sites, test=table(2, codes=(1, 2)), recode="test:sex:1=0,2=1", **settings)
    assert recoded.report["test"] == simulate(Regression(), sites, test=table(2), **settings).report["test"]


def test_a_table_that_is_to_be_split_is_not_called_a_site():
    with pytest.raises(InputError, match=r"^The table: "):
        simulate(Regression(), table(0), label="nothing", sites=2)


@pytest.mark.parametrize(
    ("model", "measure"),
    [({"formula": "label ~ age"}, "log_loss"), ({"formula": "dose ~ age", "family": "gaussian"}, "rmse")],
)
def test_its_scores_are_those_of_evaluate_at_one_site_and_cost_no_trip(model, measure):
    sites = {"bern": table(0), "oslo": table(1)}
    run = simulate(Regression(), sites, test=table(2), **model)
    assert run.report["test"][measure] == pytest.approx(evaluate(run.model, {"test": table(2)}).table[measure].iloc[0])
    assert run.report["trips"] == simulate(Regression(), sites, **model).report["trips"]
