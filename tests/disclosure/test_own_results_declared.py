"""The request and the report's last line name a result of one site alone just when one leaves."""

import pytest
from kit.hospitals import hospitals
from kit.policies import ON_TOTALS

from dsml_flower import simulate
from dsml_flower.analyses.fit.analysis import Fitting
from dsml_flower.protocol.messages import learnt_from
from dsml_flower.strategies import OneShotSGD, Regression
from dsml_flower.study.keywords import study_of

ONE_CLASS = "without validation, the class that the model gives to nearly all rows, if any"


@pytest.mark.parametrize(
    ("strategy", "formula", "settings", "is_tried"),
    [
        (Regression(), "label ~ age", {}, False),
        (Regression(family="gaussian"), "age ~ ward", {}, False),
        (Regression(), "label ~ age", {"threshold": 0.999}, True),
        (OneShotSGD(), "label ~ age", {}, True),
    ],
)
def test_only_a_study_that_asks_for_a_sites_own_result_declares_one(strategy, formula, settings, is_tried):
    run = simulate(strategy, hospitals(), formula=formula, policy=ON_TOTALS, **settings)
    assert ("own results" in str(run)) == is_tried
    assert (ONE_CLASS in run.report["learnt"]["about_each_site"]) == is_tried
    assert ("Is the" in str(run)) == ("threshold" in settings)

    study = study_of(strategy, {"formula": formula, **settings}, ("columns", "prediction"))
    assert (ONE_CLASS in learnt_from(Fitting(study, strategy).replies(True), True).about_each_site) == is_tried
