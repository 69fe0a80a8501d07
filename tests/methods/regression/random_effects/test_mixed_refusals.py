"""What a mixed model cannot be combined with, or cannot be fitted to, is refused by name."""

import numpy as np
import pytest
from kit.clustered import clustered

from dsml_flower import InputError, simulate
from dsml_flower.strategies import OneShotSGD, Regression

ROWS = clustered((10, 12, 14, 16), visits=3).assign(
    row=lambda rows: np.arange(len(rows)),
    share=lambda rows: 0.5 + rows.visit,
    grade=lambda rows: rows.visit.astype(str) + "th",
    half=lambda rows: np.where(rows.centre < "c02", "east", "west"),
    ward=lambda rows: np.where(rows.visit > 0, "upper", "lower"),
)
GAUSSIAN = {"family": "gaussian"}


@pytest.mark.parametrize(
    ("method", "settings", "words"),
    [
        (Regression(C=1), {}, "cannot be combined with `C`"),
        (Regression(l1=0.1), {}, "cannot be combined with `l1`"),
        (Regression(firth=True), {}, "cannot be combined with firth"),
        (Regression(site_intercepts=True), {}, "cannot be combined with site_intercepts"),
        (Regression(se="robust"), {}, "no sandwich"),
        (Regression(), {"class_weight": "balanced"}, "cannot be combined with `class_weight`"),
        (Regression(), {"weights": "share"}, "sampling weights"),
        (Regression(), {"group": "patient_id"}, r"as in \(1 \| patient_id\)"),
        (Regression(), {"family": "cox", "time": "age"}, "own baseline already"),
        (Regression(), {"formula": "falls ~ arm + (1 | site)", "family": "negative-binomial"}, "not negative-binomial"),
        (OneShotSGD(), {}, "with a random term cannot be combined"),
        (OneShotSGD(), {"formula": "ill ~ age + strata(arm)"}, r"strata\(\) cannot be combined"),
        (Regression(), {"formula": "ill ~ age + strata(arm)"}, "needs a survival model"),
        (Regression(), {"formula": "grade ~ arm + (1 | site)"}, "for two classes"),
        (Regression(), {"formula": "ill ~ arm + (1 | ward)"}, "'ward' spans sites"),
        (Regression(), {"site_column": "half"}, "too few groups: 2 sites"),
        (Regression(), {"site_column": "half", "formula": "ill ~ arm + (1 | site:half)"}, "cannot be fitted"),
        (Regression(), {"formula": "y ~ arm + (1 | row)", **GAUSSIAN}, "a group for every row"),
        (Regression(), {"formula": "ill ~ arm + (1 | row)"}, "a group for every row"),
        (
            Regression(),
            {"formula": "y ~ grade + (grade | patient_id)", **GAUSSIAN},
            "as many effects as there are rows",
        ),
        (Regression(), {"formula": "y ~ age + (age | patient_id)", **GAUSSIAN}, "'age' does not vary within any group"),
        (Regression(), {"formula": "ill ~ half + (half | site)"}, "'half' does not vary within any group of 'site'"),
        (Regression(), {"against": "ill ~ arm + (1 | patient_id)"}, "lie within the other's"),
    ],
)
def test_the_cause_is_named(method, settings, words):
    with pytest.raises(InputError, match=words):
        simulate(method, ROWS, **{"formula": "ill ~ arm + (1 | site)", "site_column": "centre"} | settings)


def test_a_patients_random_effect_answers_the_warning_on_repeats():
    def warnings(formula, **settings):
        run = simulate(Regression(), ROWS, formula=formula, site_column="centre", **GAUSSIAN, **settings)
        return " ".join(run.report["warnings"] + run.report["notes"])

    assert "(1 | patient_id)" in warnings("y ~ visit + (1 | site)")
    assert "patient_id" not in warnings("y ~ visit + (1 | patient_id)").replace("(1 | site/patient_id)", "")
    assert "independent" not in warnings("y ~ visit + (1 | patient_id)", group="patient_id")
