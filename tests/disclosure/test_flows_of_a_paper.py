"""A manuscript's flows of patients do not give, side by side, a number that one of them withholds."""

import numpy as np
import pytest
from kit.gaps import hospitals
from kit.manuscripts import paper_of
from kit.policies import ON_TOTALS

from dsml_flower import simulate
from dsml_flower.analyses.plan.manuscript.flow_bounds import with_like_bounds
from dsml_flower.strategies import Regression


@pytest.mark.slow
def test_complete_cases_do_not_give_the_few_whom_an_imputation_leaves_out():
    frames = hospitals()
    frames["a"].loc[:1, "sbp"] = np.nan
    study = {"formula": "sbp ~ age + bmi", "family": "gaussian", "policy": ON_TOTALS}
    results = {
        "imputed": simulate(Regression(), frames, impute=2, required=["sbp"], **study),
        "complete": simulate(Regression(), frames, required=["sbp", "bmi"], **study),
    }
    imputed, complete = (part.report.rows_flow for part in with_like_bounds(paper_of(results)).parts)

    assert (imputed.analysed, imputed.read, complete.read, complete.incomplete) == (318, None, None, None)
    assert complete.withheld.at_least == {"read": 318, "incomplete": 318 - complete.analysed}
