"""An evaluation keeps its figures on the wire, and is checked when it arrives."""

from dataclasses import fields, replace
from types import SimpleNamespace

import numpy as np
import pytest

from dsml_flower.methods.regression.messages import MAX_PARAMETERS
from dsml_flower.models.tally import Comparison, Tally, tally
from dsml_flower.protocol import wire
from dsml_flower.protocol.score_messages import Evaluate, Evaluation
from dsml_flower.study.leverage import MAX_COLUMNS

RISKS = np.linspace(0.05, 0.95, 12)
TALLY = tally(np.arange(12) % 2, (RISKS > 0.5).astype(int), np.column_stack([1 - RISKS, RISKS]), probabilities=True)
MERGED = replace(TALLY, unsure=np.arange(6).reshape(3, 2), lost=np.arange(6.0).reshape(2, 3), withheld_losses=(1, 2, 3))
COMPARISON = Comparison(np.array([[1, 0], [0, 2], [1, 2]]), 0.5, 0.25)


def check(evaluation):
    request = Evaluate(arrays={}, schemas=(), parts=())
    request.check(evaluation, SimpleNamespace(outcome=SimpleNamespace(count=2)))


@pytest.mark.parametrize("sent", [TALLY, MERGED], ids=["exact", "merged"])
def test_a_tally_arrives_as_it_was_sent(sent):
    received = wire.decode(Evaluation, wire.encode_reply(Evaluation.of(sent, COMPARISON), wire.Stamp("a", 0)))
    check(received)
    for field in fields(Tally):
        np.testing.assert_equal(getattr(received.tally(), field.name), getattr(sent, field.name))


def test_a_withheld_brier_score_takes_its_difference_with_it():
    assert Evaluation.of(TALLY, COMPARISON).brier_difference == 0.5
    withheld = Evaluation.of(MERGED, COMPARISON)
    assert withheld.brier_difference is None
    assert withheld.brier_difference_variance == 0


@pytest.mark.parametrize(
    "changes",
    [
        {"class_correct": np.array([7, 0])},
        {"class_only_own": np.array([6, 6])},
        {"bin_cases": np.full(12, 2.0)},
        {"bin_scores": np.zeros(11)},
        {"unsure_right": np.zeros(3, int)},
        {"withheld_rows": 13},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_an_evaluation_that_does_not_add_up_is_refused(changes):
    with pytest.raises(ValueError, match=r"add up|shape"):
        check(replace(Evaluation.of(TALLY, COMPARISON), **changes))


def test_leverage_is_judged_for_every_hessian_that_a_regression_may_ask_for():
    assert MAX_COLUMNS >= MAX_PARAMETERS
