"""What a method from outside the package is told when it is at fault."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import pytest
from kit.common import hospitals

from dsml_flower import InputError, RunError, simulate
from dsml_flower.extending import (
    Discloses,
    Fit,
    Logistic,
    Method,
    Needs,
    Sums,
    SumsRequest,
    Wrapper,
    handles,
    setting,
)
from dsml_flower.site.approvals.reply_names import replies_named
from dsml_flower.strategies import LandmarkSVM, Regression

SITES = {site: rows.dropna() for site, rows in hospitals().items()}


def fit(method, **settings):
    return simulate(method, SITES, label="label", **settings)


def zeros(sites):
    return np.zeros((1, sites.design.width + 1))


def test_an_unregistered_subclass_of_a_predictor_is_refused():
    class Tempered(Logistic):
        pass

    class Tempering(Method):
        def train(self, sites):
            return Fit(Tempered(zeros(sites)))

    with pytest.raises(InputError, match=r"Tempered is not registered.* as Logistic"):
        fit(Tempering())


def test_one_text_is_one_remark_and_the_class_says_that_it_takes_weights():
    class Remarking(Method):
        takes_weights = True

        def needs(self):
            return Needs()

        def advice(self, sites):
            return "Some advice."

        def train(self, sites):
            return Fit(Logistic(zeros(sites)), notes="A note.", warnings="A warning.")

    report = fit(Wrapper(inner=Remarking()), class_weight="balanced").report
    assert "A note." in report["notes"]
    assert {"A warning.", "Some advice."} <= set(report["warnings"])


def test_an_incomplete_method_is_told_what_it_lacks():
    class Idle(Method):
        pass

    class Undecorated(Method):
        shrink: float = setting(0.0)

    class Promising(Method):
        def train(self, sites):
            return LandmarkSVM(rounds=1).train(sites)

    with pytest.raises(InputError, match="Idle must define train"):
        fit(Idle())
    with pytest.raises(InputError, match="field shrink, so it needs @dataclass"):
        Undecorated()
    with pytest.raises(InputError, match="Promising promises probabilities"):
        fit(Promising(), probability=True)
    assert any("Promising promises probabilities" in warning for warning in fit(Promising()).report["warnings"])


@dataclass(kw_only=True)
class Scaled(Wrapper):
    factor: float = 1.0

    def train(self, sites):
        predictor = self.inner.train(sites).predictor
        return Fit(replace(predictor, coef=predictor.coef * self.factor))


def test_nested_wrappers_each_keep_their_own_list():
    method = Scaled(inner=Scaled(inner=Regression(), factor=[0.01, 1]), factor=[0.01, 1])
    assert fit(method, cv=3, metric="log_loss").report["tuning"]["chosen"] == {"inner__factor": 1, "factor": 1}


class Widths(Sums):
    sums: Annotated[np.ndarray, Discloses("moments", "nothing")]


class SumWrongly(SumsRequest[Widths], name="test.SumWrongly"):
    def shapes(self, schema):
        return {"sums": (2, 3)}


@handles(SumWrongly)
def sum_wrongly(request, rows):
    return Widths(rows=len(rows.y), sums=np.zeros((3, 2)))


def test_a_masked_reply_of_the_wrong_shape_names_both_shapes():
    class Asking(Method):
        def train(self, sites):
            sites.total(SumWrongly())

    with pytest.raises(RunError, match=r"'sums' the shape \(3, 2\).* \(2, 3\)"):
        fit(Asking(), masked=True)


def test_a_site_names_the_method_that_it_lacks():
    with pytest.raises(RunError, match=r"method 'gnb'.*Install the package"):
        replies_named(["biox.Moments"], "gnb")
