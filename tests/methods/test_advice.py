import pytest
from kit.methods import frame_of, points, run
from sklearn.datasets import load_digits, make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from dsml_flower.strategies import DSVM, EnsembleSVM, OneShotSGD
from dsml_flower.support.errors import InputError

DIGITS = frame_of(*load_digits(return_X_y=True))[:600]
REMEDIES = [(DSVM, "LandmarkSVM()"), (EnsembleSVM, "LandmarkSVM()"), (OneShotSGD, 'merge="curvature"')]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("kind", "remedy"), REMEDIES)
def test_advice_comes_with_skew_and_only_then(kind, remedy, seed):
    assert remedy in " ".join(run(kind(), DIGITS, skew=0.1, seed=seed).report["warnings"])
    shuffled = DIGITS.sample(200, random_state=seed)  # small sites differ by chance
    assert not run(kind(), {f"s{at}": shuffled[at::2] for at in range(2)}).report["warnings"]
    assert not run(kind(), DIGITS, seed=seed).report["warnings"]


def test_a_small_site_of_one_class_is_no_reason_against_dsvm():
    table = frame_of(*make_classification(400, random_state=0))
    small = table[table["label"] == 1][:9]
    table = table.drop(small.index)
    assert not run(DSVM(), {"a": table[:200], "b": table[200:], "c": small}).report["warnings"]


@pytest.mark.parametrize("kind", [DSVM, EnsembleSVM])
def test_row_free_models_with_too_few_means_are_warned_of(kind):
    table = frame_of(*make_classification(400, random_state=0))
    assert "too few cluster means" in run(kind(row_free=True), table[:48]).report["warnings"][-1]
    assert not run(kind(row_free=True), table).report["warnings"]
    assert not run(kind(row_free=True, kernel="linear"), table[:48]).report["warnings"]


def test_a_vote_on_very_few_scores_is_warned_of():
    assert "by luck" in run(DSVM(score_sites=1), DIGITS).report["warnings"][0]
    assert not run(DSVM(score_sites=3), DIGITS).report["warnings"]


def test_the_curvature_merge_has_no_plain_mean():
    with pytest.raises(InputError, match="weighted=False"):
        OneShotSGD(merge="curvature", weighted=False)


def test_the_advised_merge_helps():
    table = frame_of(*make_classification(3_000, 10, n_informative=8, n_redundant=0, n_classes=4, random_state=0))
    plain, curved = (run(OneShotSGD(merge=merge), table, skew=0.3) for merge in ("average", "curvature"))
    assert not curved.report["warnings"]
    assert curved.report["trips"] == plain.report["trips"]
    assert points(curved.model, table) > points(plain.model, table) + 2


@pytest.mark.slow
def test_curvature_closes_half_of_the_gap_on_adult(public, record_property):
    from datasets import as_arrays

    train, test = public("adult")
    X, y, X_test, y_test = as_arrays(train, test)
    pooled = roc_auc_score(y_test, LogisticRegression(solver="newton-cholesky").fit(X, y).decision_function(X_test))

    def auc(merge):
        models = [run(OneShotSGD(merge=merge), train, skew=0.1, seed=seed).model for seed in range(3)]
        return sum(roc_auc_score(y_test, model.scores(test)[:, 1]) for model in models) / 3

    record_property("aucs", aucs := [float(value) for value in (auc("average"), auc("curvature"), pooled)])
    assert aucs[1] - aucs[0] >= (pooled - aucs[0]) / 2 > 0
