"""Class weights that the study lists."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from kit.policies import ON_TOTALS
from kit.running import command
from sklearn.linear_model import LogisticRegression

from dsml_flower import InputError, load_model, simulate
from dsml_flower.site.approvals.request_phrases import settings_in_words
from dsml_flower.site.approvals.scope import _has_other_weights

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame({"x": RANDOM.normal(size=300)})
ROWS["y"] = (ROWS["x"] + RANDOM.logistic(size=300) > 1).astype(int)


def test_masked_and_under_a_policy_they_give_the_pooled_fit():
    sites = {"large": ROWS[:240], "small": ROWS[240:297], "tiny": ROWS[297:]}
    run = simulate("newton", sites, label="y", class_weight={1.0: 7}, masked=True, policy=ON_TOTALS)
    pooled = LogisticRegression(C=1e12, class_weight={1: 7}, tol=1e-10).fit(ROWS[["x"]], ROWS["y"])
    np.testing.assert_allclose(run.model.predict_proba(ROWS), pooled.predict_proba(ROWS[["x"]]), atol=1e-5)
    assert not any("equally common" in note for note in run.report["notes"])

    schema = run.model._schema
    assert not _has_other_weights(schema)
    assert _has_other_weights(replace(schema, outcome=replace(schema.outcome, weights=(1.0, 700.0))))
    assert list(settings_in_words({"class_weight": "1=7"})) == ["the outcomes weighted as '1=7'"]


def test_the_flag_is_saved_and_repeated(tmp_path):
    ROWS.to_csv(tmp_path / "all.csv", index=False)
    flags = ["--sites", "2", "--formula", "y ~ x", "--class-weight", "0=0.5, 1=3"]
    assert command("fit", tmp_path / "all.csv", *flags, "--out", tmp_path / "first").status == 0
    assert command("fit", "--study", tmp_path / "first/study.toml", "--out", tmp_path / "again").status == 0
    expected = simulate(ROWS, sites=2, formula="y ~ x", class_weight={0: 0.5, 1: 3}).model
    np.testing.assert_allclose(load_model(tmp_path / "again").scores(ROWS), expected.scores(ROWS))
    assert "fixed weights: 0.5 for 0, 3 for 1" in (tmp_path / "again/report.html").read_text()


@pytest.mark.parametrize(
    ("weights", "message"),
    [({2: 5}, "the classes are '0', '1'"), ({1: 0}, "from 0.0001"), ({1: "x"}, "from 0.0001"), ("1=2,1.0=3", "twice")],
)
def test_bad_weights_are_refused(weights, message):
    with pytest.raises(InputError, match=message):
        simulate("newton", ROWS, label="y", sites=2, class_weight=weights)
