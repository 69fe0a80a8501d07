"""What the totals of an imputation give away of the patients who lack a value."""

from itertools import combinations

import numpy as np
import pytest
from kit.gaps import hospitals
from kit.marked_patient import OTHER_SECRET, SECRET, Study, marked_table, run_series
from kit.policies import ON_TOTALS
from kit.reader import sums_that_follow, texts_that_follow
from kit.series import NEAR

from dsml_flower import RunError, simulate
from dsml_flower.clients import Policy
from dsml_flower.disclosure.hidden_gaps import HIDDEN_GAPS, ColumnGaps, SetAside
from dsml_flower.disclosure.policy import UNRESTRICTED
from dsml_flower.methods.regression.imputation.chains.messages import SumSweep, count_blocks
from dsml_flower.protocol.sites import Federation
from dsml_flower.strategies import Regression
from dsml_flower.tables.chained.layout import INTERCEPT, Layout

LINEAR = {"formula": "sbp ~ age + bmi + smoker", "family": "gaussian"}


@pytest.fixture
def sweeps(monkeypatch):
    """The layout of each sweep, with each chain's total of X'X, as the coordinator receives them."""
    seen = []
    evidence = Federation.evidence

    def recording(sites, request):
        total = evidence(sites, request)
        if isinstance(request, SumSweep):
            layout = Layout(request.plan)
            seen.append((layout, total.information[:: count_blocks(layout)]))
        return total

    monkeypatch.setattr(Federation, "evidence", recording)
    return seen


def rows_laid_bare(sweeps, column, frames):
    """Count the pairs of totals whose difference, in a column's line, is the age and the outcome of one patient."""
    layout = sweeps[0][0]
    design = layout.plan.schema.design
    products = np.concatenate([totals for _, totals in sweeps])
    lines = products[:, layout.columns[column].start, [INTERCEPT, layout.columns["age"].start, layout.outcome.start]]
    differences = np.array([first - second for first, second in combinations(lines, 2)])
    differences = differences[np.abs(differences[:, 0]) > 1e-6]
    features = [design.feature(name) for name in ("age", "sbp")]
    guesses = differences[:, 1:] / differences[:, :1] * [one.scale for one in features] + [one.mean for one in features]
    patients = np.concatenate([frame[["age", "sbp"]].to_numpy() for frame in frames.values()])
    return int((np.abs(guesses[:, None] - patients).max(axis=2) < 1e-5).any(axis=1).sum())


@pytest.mark.parametrize(
    ("policy", "is_hidden"),
    [
        pytest.param(None, False, marks=pytest.mark.slow),
        (ON_TOTALS, True),
        pytest.param(Policy(), True, marks=pytest.mark.slow),
    ],
)
def test_a_lone_gap_is_hidden(sweeps, policy, is_hidden):
    frames = hospitals(with_gaps=False)
    frames["b"].loc[3, "bmi"] = np.nan
    run = simulate(Regression(), frames, impute=3, policy=policy, **LINEAR)
    assert rows_laid_bare(sweeps, "bmi", frames) == 0
    assert run.report["missing_values"]["columns"][0]["patients"] == (None if is_hidden else 1)
    assert bool(run.report["chains"]["columns"][0]["means"]) != is_hidden
    assert run.report["rows_flow"]["analysed"] == 320


@pytest.mark.slow
@pytest.mark.parametrize("policy", [None, ON_TOTALS])
def test_no_two_sweeps_differ_by_one_patient_of_a_rare_class(sweeps, policy):
    frames = hospitals(with_gaps=False)
    for frame in frames.values():
        frame["smoker"] = (frame.index % 14 == 0).astype(float)
        frame.loc[frame.index % 13 == 1, "smoker"] = np.nan
    simulate(Regression(), frames, impute=3, policy=policy, **LINEAR)
    assert rows_laid_bare(sweeps, "smoker", frames) == 0


@pytest.mark.parametrize(
    ("lacking", "smallest_group", "always", "afresh"),
    [(0, 1000, 0, 0), (1, 1000, 0.005, 0.012), (20, 1000, 0, 0.012), (100, 1000, 0, 0), (100, 20, 0, 0.2)],
)
def test_how_many_cells_are_set_aside(lacking, smallest_group, always, afresh):
    gaps = ColumnGaps("x", 1000, lacking, smallest_group, width=12)
    shares = HIDDEN_GAPS.set_aside(gaps, ON_TOTALS)
    assert (shares.always, shares.afresh) == pytest.approx((always, afresh))
    assert HIDDEN_GAPS.set_aside(gaps, UNRESTRICTED) == SetAside()


@pytest.mark.slow
def test_complete_cases_may_follow_unless_they_lack_only_a_few(tmp_path):
    frames = hospitals()
    simulate(Regression(), frames, impute=2, policy=ON_TOTALS, audit=tmp_path / "many", **LINEAR)
    assert (
        simulate(Regression(), frames, policy=ON_TOTALS, audit=tmp_path / "many", **LINEAR).report["rows_flow"][
            "incomplete"
        ]
        > 5
    )

    frames = hospitals(with_gaps=False)
    frames["b"].loc[3, "bmi"] = np.nan
    simulate(Regression(), frames, impute=2, policy=ON_TOTALS, audit=tmp_path / "few", **LINEAR)
    with pytest.raises(RunError, match=NEAR):
        simulate(Regression(), frames, policy=ON_TOTALS, audit=tmp_path / "few", **LINEAR)


@pytest.mark.slow
def test_no_figure_follows_the_marked_patient(tmp_path):
    series = [
        Study("gaussian", "cd4 ~ age + bmi + crp", {"impute": 2}),
        Study("describe", "~ cd4 + bmi + crp"),
        Study("gaussian", "cd4 ~ age + bmi + crp", {"complete_cases": False}),
    ]
    answers, other_answers = (
        run_series(marked_table("only gap", 0, secret), series, tmp_path / name)
        for name, secret in (("one", SECRET), ("other", OTHER_SECRET))
    )
    assert all(answer.folder for answer in answers)
    assert sums_that_follow(answers, other_answers, SECRET, OTHER_SECRET) == []
    assert texts_that_follow(answers, other_answers, SECRET, OTHER_SECRET) == []


@pytest.mark.slow
def test_a_site_gives_its_own_estimates_only_if_it_can_hide_its_own_gap():
    frames = hospitals((160, 100, 24, 70), with_gaps=False)
    frames["a"].loc[3, "bmi"] = frames["c"].loc[3, "bmi"] = np.nan
    report = simulate(Regression(by_site=True), frames, impute=2, policy=ON_TOTALS, **LINEAR).report
    withheld = {row["site"] for row in report["by_site"] if row["withheld"]}
    assert "c" in withheld and "a" not in withheld
