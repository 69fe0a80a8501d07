"""`compare` with a measurement, a count or a time to an event, and its pooled boosting."""

import json

import numpy as np
import pandas as pd
import pytest
from kit.policies import ON_TOTALS
from kit.running import command
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss, mean_poisson_deviance, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dsml_flower import InputError, compare, simulate
from dsml_flower.analyses.compare import boosting


def patients(n_rows, seed):
    random = np.random.default_rng(seed)
    rows = pd.DataFrame({"x": random.normal(size=n_rows).round(1), "z": random.integers(0, 9, n_rows) * 1.5})
    risk = rows["x"] + (rows["z"] == 6)
    years = random.integers(1, 4, n_rows)
    days = random.exponential(np.exp(-risk))
    return {
        "gaussian": rows.assign(y=100 + 10 * risk + random.normal(size=n_rows)),
        "poisson": rows.assign(y=random.poisson(years * np.exp(risk / 2)), years=years),
        "cox": rows.assign(y=1 * (days < 2), days=np.minimum(days, 2)),
        "binomial": rows.assign(y=1 * (risk + random.logistic(size=n_rows) > 0)),
    }


TRAIN = patients(300, 0)
TEST = patients(100, 1)
ROLES = {"gaussian": {}, "poisson": {"exposure": "years"}, "cox": {"time": "days"}}
COLUMNS = ["x", "z"]


def unequal(rows):
    return {"large": rows[:200], "small": rows[200:270], "smaller": rows[270:]}


@pytest.mark.parametrize(
    ("family", "metric", "pooled"),
    [
        ("gaussian", "rmse", "pooled linear"),
        pytest.param("poisson", "mean_deviance", "pooled Poisson", marks=pytest.mark.slow),
        ("cox", "concordance", "pooled Cox"),
    ],
)
def test_a_regression_scores_as_in_fit_and_as_the_pooled_one(family, metric, pooled):
    settings = {"label": "y", "family": family, "holdout": 0.3, **ROLES[family]}
    table = compare("newton", unequal(TRAIN[family]), masked=True, policy=ON_TOTALS, **settings)[metric]
    fitted = simulate("newton", unequal(TRAIN[family]), C=1, **settings).validation.loc["all sites", metric]
    assert table["newton"] == pytest.approx(fitted, rel=1e-6) == pytest.approx(table[pooled], rel=1e-4)
    sign = 1 if metric == "concordance" else -1
    assert (sign * table[:-1] > sign * table.iloc[-1]).all()


def test_a_measurements_baselines_are_scikit_learns():
    train, test = TRAIN["gaussian"], TEST["gaussian"]
    table = compare("newton", unequal(train), label="y", test=test)["rmse"]

    def rmse(model, rows):
        return root_mean_squared_error(test["y"], model.fit(rows[COLUMNS], rows["y"]).predict(test[COLUMNS]))

    assert table["pooled boosting"] == pytest.approx(
        rmse(HistGradientBoostingRegressor(max_iter=boosting.N_TREES), train)
    )
    assert table["smaller alone, linear"] == pytest.approx(
        rmse(make_pipeline(StandardScaler(), Ridge()), train[270:]), rel=1e-4
    )
    assert table["overall mean"] == pytest.approx(root_mean_squared_error(test["y"], [train["y"].mean()] * 100))


@pytest.mark.slow
def test_boosting_a_count_is_boosting_its_weighted_rate():
    train, test = TRAIN["poisson"], TEST["poisson"]
    table = compare("newton", unequal(train), label="y", family="poisson", exposure="years", test=test)
    trees = HistGradientBoostingRegressor(loss="poisson", max_iter=boosting.N_TREES)
    trees.fit(train[COLUMNS], train["y"] / train["years"], train["years"])
    expected = mean_poisson_deviance(test["y"], trees.predict(test[COLUMNS]) * test["years"])
    assert table.loc["pooled boosting", "mean_deviance"] == pytest.approx(expected)


def test_boosting_sees_gaps_and_categories_as_they_are():
    def with_both(rows):
        ward = pd.Categorical(np.array(list("abc"))[(rows["z"] // 4.5).astype(int)])
        return rows.assign(x=rows["x"].mask((rows["y"] == 1) & (rows.index % 3 == 0)), z=ward)

    train, test = with_both(TRAIN["binomial"]), with_both(TEST["binomial"])
    table = compare("newton", {"a": train[:150], "b": train[150:]}, label="y", test=test)
    trees = HistGradientBoostingClassifier(max_iter=boosting.N_TREES).fit(train[COLUMNS], train["y"])
    expected = log_loss(test["y"], trees.predict_proba(test[COLUMNS]))
    assert table.loc["pooled boosting", "log_loss"] == pytest.approx(expected)


@pytest.mark.slow
def test_boosting_takes_more_levels_than_scikit_learn_does():
    random = np.random.default_rng(0)
    wards = np.concatenate([np.arange(300).repeat(3), random.integers(290, 300, 900)])
    rows = pd.DataFrame({"ward": [f"w{ward:03}" for ward in wards], "y": 5 * (wards >= 295) + random.normal(size=1800)})
    table = compare("newton", rows, label="y", family="gaussian", sites=2)
    assert table.loc["pooled boosting", "r_squared"] > 0.4


def test_the_terminal_the_page_and_the_json_suit_the_family(tmp_path):
    TRAIN["gaussian"].to_csv(tmp_path / "all.csv", index=False)
    flags = "--label y --family gaussian --sites 2 --strategy newton --gamma 1"
    shown = command("compare", tmp_path / "all.csv", *flags.split(), "--out", tmp_path)
    assert "Always guessing the overall mean" in shown.out and "--gamma had no effect" in shown.out
    stored = json.loads((tmp_path / "comparison.json").read_text())
    assert (stored["family"], stored["metric"], stored["classes"]) == ("gaussian", "rmse", [])
    assert all(result["rmse"] > 0 for result in stored["splits"][0]["results"])
    page = (tmp_path / "report.html").read_text()
    assert "pooled boosting" in page and "how many rows" in page and "which classes" not in page


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"family": "ordinal"}, "no baselines"),
        ({"family": "negative-binomial"}, "no baselines"),
        ({"family": "gaussian", "strategy": "dsvm"}, "cannot be combined with dsvm"),
        ({"family": "gaussian", "formula": "y ~ x + (1 | site)"}, "random term"),
        ({"strategy": "dsvm"}, "looks like a measurement"),
    ],
)
def test_what_has_no_baselines_or_no_strategy_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        compare(TRAIN["gaussian"], label="y", sites=2, **settings)
