"""The additive model under differential privacy. A rehearsal's noise is seeded; a real study's is not."""

import json

import numpy as np
import pandas as pd
import pytest
from kit.private_tables import table_and_schema
from kit.running import command
from scipy.special import expit, softmax

from dsml_flower import InputError, simulate
from dsml_flower.disclosure.privacy.contributions import UNITS
from dsml_flower.families import Binomial
from dsml_flower.methods.additive import SITE_HALVES
from dsml_flower.methods.additive.private.cells import denoised
from dsml_flower.methods.additive.private.edges import first_edges
from dsml_flower.methods.additive.private.residuals import residuals_of
from dsml_flower.site.handlers import load_on_demand
from dsml_flower.site.private.handlers import clipped_totals
from dsml_flower.site.private.rehearsed import RehearsedSites
from dsml_flower.strategies import Additive

pytestmark = pytest.mark.filterwarnings("ignore")

BOUNDS = {"age": (0, 120), "dose": (0, 10_000), "noise": (-10, 10)}
LEVELS = {"ward": ["east", "north", "south", "unused"]}
OUTCOMES = {
    "two classes": {"levels": LEVELS | {"y": ["no", "yes"]}, "bounds": BOUNDS},
    "three classes": {"levels": LEVELS | {"y": ["a", "b", "c"]}, "bounds": BOUNDS},
    "measurement": {"family": "gaussian", "levels": LEVELS, "bounds": BOUNDS | {"y": (0, 500)}},
    "rate": {
        "family": "poisson",
        "exposure": "years",
        "levels": LEVELS,
        "bounds": BOUNDS | {"y": (0, 100), "years": (0.1, 20)},
    },
}


def patients(outcome, n_rows, seed=0):
    """Return the rows, and the true score of each."""
    random = np.random.default_rng(seed)
    age = random.integers(20, 90, n_rows)
    dose = np.where(random.random(n_rows) < 0.2, random.lognormal(4, 1, n_rows).round(), 0)
    ward = random.choice(["east", "north", "south"], n_rows)
    noise = np.where(random.random(n_rows) < 0.1, np.nan, random.normal(size=n_rows))
    score = np.square((age - 55) / 30) + (dose > 50) + 0.5 * (ward == "north") - 1.5
    rows = pd.DataFrame({"age": age, "dose": dose, "ward": ward, "noise": noise})
    if outcome == "two classes":
        rows["y"] = np.where(random.random(n_rows) < expit(score), "yes", "no")
    elif outcome == "three classes":
        utilities = np.outer(score, [0, 0, 1]) + random.gumbel(size=(n_rows, 3))
        rows["y"] = np.array(["a", "b", "c"])[utilities.argmax(axis=1)]
    elif outcome == "measurement":
        score = 120 + 10 * score
        rows["y"] = score + 10 * (random.exponential(size=n_rows) - 1)
    else:
        rows["years"] = random.uniform(0.5, 4, n_rows)
        rows["y"] = random.poisson(rows["years"] * np.exp(score))
    return rows, score


def rehearsal(rows, epsilon, sites_class=RehearsedSites, **settings):
    load_on_demand(SITE_HALVES)
    table, schema = table_and_schema(rows, strategy="additive", label="y", **settings)
    sites = sites_class(table, schema, epsilon, 1e-6, 4, np.random.default_rng(1))
    fit = Additive().train_privately(sites)
    scores = fit.predictor.decision(fit.predictor.matrix_of(schema.design, table))
    return sites, fit, scores


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_the_scores_are_near_the_true_ones_and_the_budget_is_spent_exactly(outcome):
    rows, truth = patients(outcome, 8000)
    sites, fit, scores = rehearsal(rows, 2, **OUTCOMES[outcome])
    if outcome == "three classes":
        scores = scores[:, 2] - scores[:, 0]
    assert np.std(scores - truth) < 0.35 * truth.std()
    assert abs(np.mean(scores - truth)) < 0.12 * truth.std()
    assert sites.share_spent == pytest.approx(1, abs=1e-9)
    assert fit.figures["patients"] == pytest.approx(8000, abs=200)
    assert not fit.warnings


@pytest.mark.slow
@pytest.mark.parametrize("outcome", OUTCOMES)
@pytest.mark.parametrize(("n_rows", "epsilon"), [(0, 1), (1, 1000), (300, 0.5), (3000, 0.05), (300, 0.001)])
def test_too_much_noise_gives_a_nearly_flat_model_and_a_warning(outcome, n_rows, epsilon):
    rows, _ = patients(outcome, max(n_rows, 1))
    if not n_rows:
        rows["y"] = None
    _, fit, _ = rehearsal(rows, epsilon, **OUTCOMES[outcome])
    limit = 250 if outcome == "measurement" else 1.5
    assert np.abs(fit.predictor.values).max() < limit
    assert np.isfinite(fit.predictor.intercepts).all()
    assert n_rows == 1 or "nearly flat" in fit.warnings[0].text


@pytest.mark.slow
def test_many_copies_of_a_column_do_not_make_the_steps_overshoot():
    random = np.random.default_rng(0)
    truth = random.normal(size=5000)
    rows = pd.DataFrame({f"x{copy}": truth + 0.1 * random.normal(size=5000) for copy in range(20)})
    bounds = dict.fromkeys(rows, (-5, 5))
    rows["y"] = (random.random(5000) < expit(truth)).astype(int)
    _, _, scores = rehearsal(rows, 5, bounds=bounds, positive=["1"])
    assert np.std(scores - truth) < 0.35


def test_cells_that_hold_only_noise_get_no_large_value():
    rows, _ = patients("two classes", 3000)
    empty = [f"empty{index}" for index in range(6)]
    rows[empty] = np.nan
    settings = OUTCOMES["two classes"] | {"bounds": BOUNDS | dict.fromkeys(empty, (0, 1))}
    _, fit, _ = rehearsal(rows, 3, **settings)
    assert np.abs(np.concatenate(fit.predictor.grid.by_term(fit.predictor.values)[-len(empty) :])).max() < 0.7


class RecordedSites(RehearsedSites):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.requests = []

    def total(self, request):
        self.requests.append(request)
        return super().total(request)


@pytest.mark.slow
@pytest.mark.parametrize("outcome", OUTCOMES)
def test_a_patient_adds_the_same_to_any_table_and_no_more_than_the_sensitivity(outcome):
    rows, _ = patients(outcome, 1000)
    rows.loc[0, ["age", "dose", "ward", "noise"]] = [1_000_000, -5, "elsewhere", np.inf]
    sites, _, _ = rehearsal(rows, 10, RecordedSites, **OUTCOMES[outcome])

    def rows_of(frame):
        table, schema = table_and_schema(frame, strategy="additive", label="y", **OUTCOMES[outcome])
        return RehearsedSites(table, schema, 1, 1e-6, 1)._rows

    everyone, others, alone = rows_of(rows), rows_of(rows[1:]), rows_of(rows[:1])
    for request in sites.requests:
        with_patient, without = clipped_totals(request, everyone), clipped_totals(request, others)
        for name, own in clipped_totals(request, alone).items():
            np.testing.assert_array_equal(with_patient[name] - without[name], own)
            assert np.linalg.norm(own / UNITS) <= 1


@pytest.mark.parametrize("n_classes", [2, 4])
def test_a_weighted_residual_has_a_mean_of_zero_and_reaches_its_bound(n_classes):
    scores = 2 * np.random.default_rng(0).normal(size=(50, n_classes))
    risks = softmax(scores, axis=1)
    if n_classes == 2:
        scores = np.diff(scores)
    by_class = np.array([residuals_of(Binomial(), np.full(50, y), scores, 1.0).values for y in range(n_classes)])
    np.testing.assert_allclose(np.einsum("rc,crf->rf", risks, by_class), 0, atol=1e-12)
    np.testing.assert_allclose(np.linalg.norm(by_class, axis=2).max(axis=0), 1)


@pytest.mark.parametrize("bounds", [(0, 1), (18, 100), (-3, 7), (-50, -10), (-1, 0), (1e-9, 3e-9), (1e9, 1e9 + 5)])
def test_the_first_edges_rise_from_the_lower_bound_and_stay_below_the_upper(bounds):
    edges = first_edges(*bounds)
    assert edges[0] == bounds[0]
    assert np.all(np.diff([*edges, bounds[1]]) > 0)
    assert 10 < len(edges) < 60


def test_denoised_counts_add_up_and_lose_their_faint_cells():
    np.testing.assert_allclose(denoised(np.array([105.0, 4, -6, 55]), 150), [100, 0, 0, 50])
    np.testing.assert_allclose(denoised(np.array([-3.0, -1]), 10), [5, 5])


@pytest.mark.parametrize(("setting", "name"), [({"pairs": 3}, "pairs"), ({"family": "cox", "time": "age"}, "cox")])
def test_what_has_no_private_form_is_refused_by_name(setting, name):
    rows, _ = patients("two classes", 50)
    with pytest.raises(InputError, match=name):
        simulate("additive", rows, label="y", sites=2, epsilon=1, **OUTCOMES["two classes"], **setting)


@pytest.mark.slow
@pytest.mark.parametrize("outcome", ["two classes", "rate"])
def test_a_study_gives_an_ordinary_model_and_says_that_its_page_has_noise(outcome, tmp_path):
    rows, _ = patients(outcome, 3000)
    sites = [rows[:2500], rows[2500:2997], rows[2997:]]
    run = simulate("additive", sites, label="y", epsilon=5, **OUTCOMES[outcome])
    run.save(tmp_path)

    report = json.loads((tmp_path / "report.json").read_text())
    assert report["trips"] == 24 + (outcome == "rate")
    assert {curve["column"] for curve in report["curves"]} == {"age", "dose", "ward", "noise"}
    page = (tmp_path / "report.html").read_text()
    assert "The counts and the curves have noise" in page
    assert "We screened pairs" not in page

    new = rows[:40].drop(columns="y")
    new.to_csv(tmp_path / "new.csv", index=False)
    command("predict", tmp_path / "model.npz", tmp_path / "new.csv", "--shares", "--out", tmp_path / "scored.csv")
    assert any("dose" in name and "share" in name for name in pd.read_csv(tmp_path / "scored.csv"))
    exported = run.model.to_sklearn()
    if outcome == "rate":
        np.testing.assert_allclose(exported.predict(new) * new["years"], run.model.predict(new))
    else:
        np.testing.assert_allclose(exported.predict_proba(new), run.model.predict_proba(new))
