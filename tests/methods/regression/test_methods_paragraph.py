"""The methods paragraph says what was done, and claims no more agreement with a pooled analysis than there is."""

import pytest
from kit.effects import trial_without_ids
from kit.policies import MASKED_ON_TOTALS
from kit.regression import fit

from dsml_flower.methods.regression.report.methods_paragraph import methods

EXACT = "which gives the estimates of a pooled analysis."


def paragraph_of(terms, family="binomial", **settings):
    report = fit(trial_without_ids(), terms, family, **settings)._contents
    return methods(report, report.sections[0].estimates)


def test_a_plain_fit_says_nothing_of_what_was_not_done():
    paragraph = paragraph_of("age + arm")
    assert paragraph.endswith(EXACT)
    assert not [word for word in ("validat", "recoded", "rounded", "standardisation", "chose") if word in paragraph]


@pytest.mark.slow
def test_tuning_thresholds_validation_and_recodes_are_all_there():
    settings = {"C": [0.1, 1], "cv": 3, "threshold": "sensitivity=0.9", "recode": ["arm:C=B"], "effect": "arm"}
    paragraph = paragraph_of("age + arm", **settings, **MASKED_ON_TOTALS)
    for words in (
        "In arm we recoded C as B.",
        "We chose C from among 0.1 and 1, by the log loss",
        "chosen for a sensitivity of 0.9",
        "by nested 3-fold cross-validation",
        "the calibration intercept",
        "(g-computation)",
        "rounded to the nearest 5",
        "only approximately for the validation's curves",
    ):
        assert words in paragraph


@pytest.mark.slow
def test_a_mixed_model_and_its_test_are_named():
    paragraph = paragraph_of("age + (1 | ward)", "gaussian", against="~ age")
    for words in ("mixed-effects linear regression", "(REML)", "by maximum likelihood", "mixture of chi-squared"):
        assert words in paragraph


@pytest.mark.slow
def test_risks_from_a_grid_are_called_approximate():
    paragraph = paragraph_of("age + arm", "cox", effect="arm", times=[30])
    assert "the risk by time 30 under each level of arm" in paragraph
    assert "only approximately for the baseline hazard" in paragraph
