"""A decision stump and a method that fits it from totals, added from this file alone."""

import pickle
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np
import pandas as pd
import pytest
from kit.common import command, hospitals, patients
from kit.onnx_runtime import run_onnx
from sklearn.preprocessing import Binarizer, FunctionTransformer

from dsml_flower import InputError, evaluate, load_model, simulate
from dsml_flower.clients import Policy
from dsml_flower.extending import (
    Discloses,
    Fit,
    Method,
    Needs,
    OnnxForm,
    Predictor,
    SklearnForm,
    Sums,
    SumsRequest,
    checked,
    handles,
    register_predictor,
    unregister_predictor,
)
from dsml_flower.models import register

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

KIT = Policy(min_sites_in_total=3)
CUTS = np.array([-0.5, 0.0, 0.5])  # The columns are standardised.
CLASSES = {"label": "label"}
MEASUREMENT = {"formula": "stay ~ age + dose", "family": "gaussian"}


@dataclass(frozen=True, eq=False)
class Stump(Predictor):
    """One column, one cut, and a value on each side: the margin of the second class, or the mean outcome."""

    kind = "stump"
    outcomes = ("classes", "measurement")

    column: int
    cut: float
    values: np.ndarray  # At or below the cut, and above it.

    def arrays(self):
        return {"column": np.array(self.column), "cut": np.array(self.cut), "values": self.values}

    @classmethod
    def from_arrays(cls, arrays, schema):
        column = int(checked(arrays, "column", (), "i"))
        if not 0 <= column < schema.design.width:
            raise ValueError("the stump's column is not in the design")
        return cls(column, float(checked(arrays, "cut", ())), checked(arrays, "values", (2,)))

    def decision(self, X):
        return np.where(X[:, self.column] > self.cut, self.values[1], self.values[0])

    def scores(self, X):
        margin = self.decision(X)
        return np.column_stack([-margin, margin])


class PortableStump(Stump):
    kind = "portable-stump"

    def onnx_form(self, X):
        return OnnxForm((X.take([self.column]) > self.cut).choose(self.values[1], self.values[0]))

    def sklearn_form(self):
        steps = [
            ("column", FunctionTransformer(partial(np.take, indices=[self.column], axis=1))),
            ("above", Binarizer(threshold=self.cut)),
        ]
        return SklearnForm(steps, np.diff(self.values)[None], self.values[:1])


class RiskStump(PortableStump):
    """Its values are log odds. It gives only probabilities, and leaves its decision function to the base class."""

    kind = "risk-stump"
    outcomes = ("classes",)
    gives_probabilities = True
    decision = Predictor.decision

    def scores(self, X):
        risk = 1 / (1 + np.exp(-Stump.decision(self, X)))
        return np.column_stack([1 - risk, risk])


class SideSums(Sums):
    counts: Annotated[np.ndarray, Discloses("counts", "the rows on each side of each cut")]
    outcomes: Annotated[np.ndarray, Discloses("moments", "the sum of the outcome on each side of each cut")]


class SumBySide(SumsRequest[SideSums], name="stump.SumBySide"):
    def shapes(self, schema):
        shape = (2, schema.design.width, len(CUTS))
        return {"counts": shape, "outcomes": shape}


@handles(SumBySide)
def sum_by_side(request, rows):
    is_above = rows.X[:, :, None] > CUTS
    sides = np.array([~is_above, is_above], float)  # (sides, rows, columns, cuts)
    return SideSums(rows=len(rows.y), counts=sides.sum(axis=1), outcomes=np.einsum("srck,r->sck", sides, rows.y))


@dataclass(kw_only=True, eq=False)
class BestSplit(Method):
    """The split with the least squared error."""

    stump: type = PortableStump

    def needs(self):
        gives_probabilities = self.stump is RiskStump
        return Needs(replies=(SideSums,), families=("binomial", "gaussian"), gives_probabilities=gives_probabilities)

    def train(self, sites):
        total = sites.total(SumBySide())
        means = total.outcomes / np.maximum(total.counts, 1)
        explained = (total.counts * means**2).sum(axis=0)
        column, cut = np.unravel_index(explained.argmax(), explained.shape)
        values = means[:, column, cut]
        if sites.outcome.kind == "classes":
            values = np.log(values / (1 - values))
        return Fit(self.stump(int(column), float(CUTS[cut]), values))


@pytest.fixture(autouse=True)
def registered():
    for stump in (Stump, PortableStump, RiskStump):
        register_predictor(stump)
    yield
    for stump in (Stump, PortableStump, RiskStump):
        unregister_predictor(stump.kind)


def with_stay(frame):
    noise = np.random.default_rng(len(frame)).normal(size=len(frame))
    return frame.assign(stay=5 + 3 * (frame.age > 60) + noise)


SITES = {name: with_stay(frame.dropna()) for name, frame in hospitals().items()}
POOLED = pd.concat(SITES.values(), ignore_index=True)
NEW = with_stay(patients(200, seed=9))


def fit(outcome=CLASSES, stump=PortableStump, **settings):
    columns = ["age", "dose", "label" if outcome is CLASSES else "stay"]
    sites = {name: frame[columns] for name, frame in SITES.items()}
    return simulate(BestSplit(stump=stump), sites, **outcome, **settings)


@pytest.mark.parametrize("outcome", [CLASSES, MEASUREMENT], ids=["classes", "measurement"])
def test_it_trains_alike_in_the_clear_masked_and_under_the_kits_policy(outcome):
    clear = fit(outcome, masked=False)
    assert not clear.report["masked"]
    for run in (fit(outcome, masked=True), fit(outcome, policy=KIT)):
        assert run.report["masked"]
        np.testing.assert_allclose(run.model.decision_function(NEW), clear.model.decision_function(NEW), rtol=1e-7)


def test_it_predicts_the_pooled_mean_of_each_side():
    predicted = fit(MEASUREMENT).model.predict(POOLED)
    assert len(set(predicted)) == 2
    np.testing.assert_allclose(predicted, POOLED.stay.groupby(predicted).transform("mean"))
    assert np.mean((predicted > 6.5) == (POOLED.age > 60)) > 0.95


@pytest.mark.parametrize("policy", [Policy(), KIT], ids=["clear", "kit"])
def test_it_validates(policy):
    assert fit(cv=3, policy=policy).report["validation"]["overall"]["accuracy"] > 0.6
    assert fit(MEASUREMENT, cv=3, policy=policy).report["validation"]["overall"]["rmse"] < 1.3


@pytest.mark.parametrize("outcome", [CLASSES, MEASUREMENT], ids=["classes", "measurement"])
def test_it_is_saved_loaded_and_applied_by_the_predict_command(outcome, tmp_path):
    model = fit(outcome, Stump).model
    model.save(tmp_path / "model.npz")
    assert repr(load_model(tmp_path)).startswith("<Model: stump, 2 columns")
    NEW.to_csv(tmp_path / "new.csv", index=False)
    done = command("predict", tmp_path / "model.npz", tmp_path / "new.csv", "--out", tmp_path / "out.csv")
    assert done.status == 0, done.err
    assert pd.read_csv(tmp_path / "out.csv").prediction.tolist() == pytest.approx(model.predict(NEW).tolist())


def test_it_is_evaluated():
    model = fit().model
    accuracy = evaluate(model, SITES).report["validation"]["overall"]["accuracy"]
    assert accuracy == pytest.approx(np.mean(model.predict(POOLED) == POOLED.label))
    model = fit(MEASUREMENT).model
    rmse = evaluate(model, SITES).report["validation"]["overall"]["rmse"]
    assert rmse == pytest.approx(np.sqrt(np.mean((model.predict(POOLED) - POOLED.stay) ** 2)))


def test_it_takes_a_threshold_and_probabilities(tmp_path):
    with pytest.raises(InputError, match="This model gives no probabilities"):
        fit().model.predict_proba(NEW)
    fit(probability=True, threshold=0.01).model.save(tmp_path / "model.npz")
    model = load_model(tmp_path)
    assert model.predict_proba(POOLED)[:, 1].mean() == pytest.approx(np.mean(POOLED.label == "yes"), abs=0.05)
    assert set(model.predict(POOLED)) == {"yes"}


@pytest.mark.parametrize(
    "settings",
    [{}, {"outcome": MEASUREMENT}, {"threshold": 0.1}, {"probability": True, "threshold": 0.5}, {"stump": RiskStump}],
    ids=["classes", "measurement", "threshold", "sigmoid", "its own probabilities"],
)
def test_its_exports_predict_as_it_does(settings, tmp_path):
    pytest.importorskip("onnx")
    model = fit(**settings).model
    model.to_onnx(tmp_path / "m.onnx")
    outputs = run_onnx(tmp_path, NEW)
    pickled = pickle.dumps(model.to_sklearn())
    assert b"dsml_flower" not in pickled
    pipeline = pickle.loads(pickled)
    assert outputs["prediction"] == pytest.approx(model.predict(NEW))
    assert outputs["scores"] == pytest.approx(model.decision_function(NEW))
    assert pipeline.predict(NEW) == pytest.approx(model.predict(NEW))
    if "probability" in settings or "stump" in settings:
        assert outputs["probabilities"] == pytest.approx(model.predict_proba(NEW))
        assert pipeline.predict_proba(NEW) == pytest.approx(model.predict_proba(NEW))


def test_onnx_gives_no_number_for_a_row_that_it_cannot_read(tmp_path):
    pytest.importorskip("onnx")
    fit(MEASUREMENT).model.to_onnx(tmp_path / "m.onnx")
    predicted = run_onnx(tmp_path, NEW[:2].assign(age=[np.inf, 50]))["prediction"]
    assert np.isnan(predicted).tolist() == [True, False]


def test_without_a_form_it_is_refused_by_name(tmp_path):
    model = fit(stump=Stump).model
    with pytest.raises(InputError, match=r"no part for the predictor 'stump'\. Save the model as \.npz"):
        model.to_sklearn()
    assert not hasattr(model, "coef_")
    pytest.importorskip("onnx")
    model.save(tmp_path / "model.npz")
    done = command("export", tmp_path / "model.npz", "--out", tmp_path / "m.onnx")
    assert done.status != 0
    assert "the predictor 'stump', which has no ONNX form" in done.err
    assert not (tmp_path / "m.onnx").exists()


def test_its_arrays_are_checked_on_arrival(tmp_path):
    fit().model.save(tmp_path / "model.npz")
    with np.load(tmp_path / "model.npz") as file:
        arrays = dict(file)
    damages = {"not in the design": {"column": 9}, "NaN": {"cut": np.nan}, "does not suit": {"kind": "linear"}}
    for cause, damage in damages.items():
        np.savez(tmp_path / "bad.npz", **arrays | damage)
        with pytest.raises(InputError, match=f"damaged.*{cause}"):
            load_model(tmp_path / "bad.npz")


def test_a_file_chooses_only_among_what_is_installed(tmp_path, monkeypatch):
    fit(stump=Stump).model.save(tmp_path / "model.npz")
    unregister_predictor("stump")
    with pytest.raises(InputError, match=r"'stump', is unknown\. Install the package that made it"):
        load_model(tmp_path)
    monkeypatch.setattr(register, "load_installed", lambda: register_predictor(Stump))
    assert len(load_model(tmp_path).predict(NEW)) == len(NEW)


@pytest.mark.parametrize(
    ("members", "refusal"),
    [
        ({"kind": "stump"}, "of the kind 'stump' already"),
        ({"kind": "ensemble"}, "of the kind 'ensemble' already"),
        ({"kind": ""}, "needs a kind"),
        ({"outcomes": "classes"}, "must be a tuple of some of"),
        ({"scores": Predictor.scores}, "must define scores"),
        ({"decision": Predictor.decision}, "must define decision"),
        ({"arrays": Predictor.arrays}, "must define arrays"),
    ],
)
def test_an_incomplete_predictor_or_a_taken_kind_is_refused(members, refusal):
    with pytest.raises((TypeError, ValueError), match=refusal):
        register_predictor(type("Other", (Stump,), {"kind": "other"} | members))


@pytest.mark.parametrize(
    ("arrays", "refusal"),
    [({"threshold": np.array(0.5)}, "reserves"), ({"cut": 0.5}, "must be a NumPy array")],
)
def test_arrays_that_a_file_would_misread_are_refused(arrays, refusal):
    other = type("Other", (Stump,), {"arrays": lambda self: arrays})
    with pytest.raises(TypeError, match=refusal):
        other(0, 0.0, np.zeros(2)).to_arrays()
