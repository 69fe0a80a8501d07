"""Where a held-back part has too few of a level, validation joins parts, and so scores the reported model."""

from contextlib import suppress
from itertools import combinations, pairwise

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from kit.paths import KIT_POLICY
from kit.policies import MASKED_ON_TOTALS

from dsml_flower import RunError, simulate
from dsml_flower.cli import main
from dsml_flower.clients import Policy
from dsml_flower.protocol.declarations import kinds_of
from dsml_flower.site import release
from dsml_flower.strategies import OneShotSGD, Regression
from dsml_flower.study.rare_lines import Thin
from dsml_flower.tables.rows.splitting import Split

OWN = {"policy": Policy()}
ROWS = 150  # at each of three sites
SIMPLER = "of a simpler model than the reported one"


def cohort(icu_by_part, sites="a"):
    """With so many patients in intensive care in each of five parts, at each of these sites."""
    random = np.random.default_rng(1)
    frame = pd.DataFrame({"site": np.repeat(list("abc"), ROWS), "age": random.normal(60, 10, 3 * ROWS)})
    frame["ward"] = random.choice(["east", "west"], len(frame))
    frame["part"] = np.tile(np.argsort(np.random.default_rng(0).permutation(ROWS)) % 5, 3)  # as a site deals them
    for (site, part), rows in frame.groupby(["site", "part"]):
        if site in sites:
            frame.loc[rows.index[: icu_by_part[part]], "ward"] = "icu"
    frame["sbp"] = 100 + frame["age"] / 2 + 40 * (frame["ward"] == "icu") + random.normal(0, 5, len(frame))
    return frame


def fit(frame, strategy=None, **settings):
    model = {"formula": "sbp ~ ward + age", "family": "gaussian", "cv": 5}
    return simulate(strategy or Regression(), frame.drop(columns="part"), site_column="site", **model | settings)


def pooled_rmse(frame, folds):
    errors = []
    for fold in folds:
        is_held = frame["part"].isin(fold)
        model = smf.ols("sbp ~ ward + age", frame[~is_held]).fit()
        errors += (frame["sbp"][is_held] - model.predict(frame[is_held])).tolist()
    return np.sqrt(np.mean(np.square(errors)))


@pytest.fixture
def trained_on(monkeypatch):
    """For each fit that sends a Hessian with a line for intensive care: the parts that it trains on."""
    seen, usual = set(), release._require_safe_hessians

    def watch(reply, rows, *others):
        if "hessians" in kinds_of(type(reply)) and "icu" in rows.design.feature("ward").levels:
            seen.add(frozenset(rows.parts[rows.training_indices].tolist()))
        return usual(reply, rows, *others)

    monkeypatch.setattr(release, "_require_safe_hessians", watch)
    return seen


@pytest.mark.parametrize("split", [Split(count=5), Split(count=10), Split(count=5, holdout=0.2, inner=True)])
def test_each_joining_is_made_of_the_one_before_and_leaves_a_holdout_alone(split):
    joinings = list(split.joinings())
    assert len(joinings) == split.count - 1 and split.joined(99) == joinings[-1]
    for finer, coarser in pairwise(joinings):
        assert [part for fold in coarser for part in fold] == list(split.folds)
        assert all(any(set(fold) <= set(joined) for joined in coarser) for fold in finer)
    assert (joinings[-1][0] == (0,)) == bool(split.holdout)


@pytest.mark.parametrize(
    ("icu", "rules", "folds"),
    [
        ((3, 3, 3, 3, 5), MASKED_ON_TOTALS, [(0, 1), (2, 3), (4,)]),
        ((3, 3, 3, 3, 0), MASKED_ON_TOTALS, [(0, 1), (2, 3, 4)]),
        ((3, 3, 5, 5, 5), OWN, [(0, 1), (2,), (3,), (4,)]),
    ],
    ids=["three folds", "two folds", "own rules"],
)
def test_the_reported_model_is_scored_in_as_many_folds_as_its_patients_allow(icu, rules, folds, trained_on):
    frame = cohort(icu)
    run = fit(frame, **rules)
    assert run.report["validation"]["overall"]["rmse"] == pytest.approx(pooled_rmse(frame, folds))
    assert f"by {len(folds)}-fold cross-validation." in str(run)
    assert any(f"The 5 folds were joined into {len(folds)}" in note for note in run.report["notes"])
    assert trained_on == {frozenset(range(5)) - set(fold) for fold in [(), *folds]}


def test_settings_are_chosen_within_the_joined_folds(trained_on):
    icu = (3, 3, 3, 3, 5)
    run = fit(cohort(icu), Regression(C=[10, 1000]), **MASKED_ON_TOTALS)
    assert "by nested 3-fold cross-validation." in str(run) and run.report["validation"]["overall"]["rmse"] < 6
    assert len(trained_on) == 7
    assert all(sum(icu[part] for part in first ^ second) >= 5 for first, second in combinations(trained_on, 2))


@pytest.mark.parametrize(
    ("icu", "strategy"),
    [
        pytest.param((2, 1, 2, 2, 1), None, id="eight patients"),
        pytest.param((3, 3, 0, 0, 0), None, id="all in one fold"),
        pytest.param((3, 3, 3, 3, 0), Regression(C=[1, 9]), id="no folds within two", marks=pytest.mark.slow),
    ],
)
def test_the_headline_says_when_only_a_simpler_model_can_be_scored(icu, strategy, trained_on):
    run = fit(cohort(icu), strategy, **MASKED_ON_TOTALS)
    assert f"5-fold cross-validation, and {SIMPLER}." in str(run).splitlines()[0]
    assert trained_on == {frozenset(range(5))}


def test_a_site_under_its_own_rules_refuses_folds_that_are_not_joined_enough(monkeypatch):
    monkeypatch.setattr("dsml_flower.study.folds.for_validation", lambda fold, *others: fold)
    monkeypatch.setattr(Thin, "best_joins", lambda *arguments: 1)
    with pytest.raises(RunError, match=r"site 'a'.*min-group-rows.*'ward'"):
        fit(cohort((3, 3, 3, 3, 5)), **OWN)


def test_leverage_is_judged_in_the_joined_folds_and_the_study_then_goes_on_without_them():
    frame = cohort((3, 3, 3, 3, 0))
    for part in (0, 2, 3):  # each hides among the others, until one fold holds back two of them
        frame.loc[frame.index[(frame["site"] == "b") & (frame["part"] == part)][0], "age"] = 900
    assert SIMPLER in fit(frame, **MASKED_ON_TOTALS).report["validation"]["method"]


@pytest.mark.slow
def test_a_model_that_only_predicts_has_its_folds_joined_too():
    frame = cohort((3, 3, 3, 3, 5))
    frame = frame.assign(high=1 * (frame["sbp"] > 132)).drop(columns=["sbp", "part"])
    run = simulate(OneShotSGD(), frame, site_column="site", label="high", cv=10, **MASKED_ON_TOTALS)
    assert SIMPLER not in str(run) and any("10 folds were joined" in note for note in run.report["notes"])


@pytest.mark.slow
@pytest.mark.parametrize(("validation", "told"), [("--cv=10", "folds were joined"), ("--holdout=0.15", "simpler")])
def test_a_comparison_says_how_a_strategy_was_validated_otherwise(validation, told, tmp_path, capsys):
    frame = cohort((3, 3, 3, 3, 5))
    frame = frame.assign(high=1 * (frame["sbp"] > 132)).drop(columns=["sbp", "part"])
    frame.to_csv(tmp_path / "all.csv", index=False)
    policy = KIT_POLICY
    model = ["--site-column=site", "--label=high", "--strategy=newton", f"--policy={policy}"]
    with suppress(SystemExit):
        main(["compare", str(tmp_path / "all.csv"), *model, validation, f"--out={tmp_path / 'out'}"])
    assert told in "".join(capsys.readouterr())
