"""Cox's and Fine and Gray's fits with entry times, strata and competing events, against R's on the pooled rows."""

import json
from pathlib import Path

import numpy as np
import pytest
from kit.follow_up import episodes, fit, followed

ANSWERS = json.loads((Path(__file__).parent / "r_answers" / "survival.json").read_text())
FROM_ZERO = {"time": "days", "entry": None}
FINE_GRAY = {"family": "fine-gray", "competing": "2"}
STUDIES = {
    "late entry": (followed, "event ~ age + arm", {}),
    "late entry, robust": (followed, "event ~ age + arm", {"se": "robust"}),
    "frequency weights": (followed, "event ~ age + arm", {"weights": "copies"}),
    "sampling weights": (followed, "event ~ age + arm", {"weights": "w"}),
    "episodes": (episodes, "event ~ age + treated", {"group": "id", "se": "model"}),
    "episodes, clustered": (episodes, "event ~ age + treated", {"group": "id"}),
    "cause-specific": (followed, "status ~ age + arm", {"competing": "2", **FROM_ZERO}),
    "strata": (followed, "event ~ age + arm + strata(stage)", FROM_ZERO),
    "strata and entry": (followed, "event ~ age + arm + strata(stage)", {"se": "robust"}),
    "fine-gray, strata": (followed, "status ~ age + arm + strata(stage)", FINE_GRAY | FROM_ZERO),
    "fine-gray": (followed, "status ~ age + arm", FINE_GRAY | FROM_ZERO),
    "fine-gray, frequency weights": (followed, "status ~ age + arm", {"weights": "copies", **FINE_GRAY, **FROM_ZERO}),
    "fine-gray, sampling weights": (followed, "status ~ age + arm", {"weights": "w", **FINE_GRAY, **FROM_ZERO}),
    "fine-gray, late entry": (followed, "status ~ age + arm", {"positive": "1", **FINE_GRAY}),
    "fine-gray, episodes": (episodes, "status ~ age + treated", {"group": "id", **FINE_GRAY}),
}


@pytest.mark.parametrize("name", STUDIES)
def test_a_masked_fit_equals_that_of_r(name):
    table, formula, settings = STUDIES[name]
    report = fit(table(), formula, masked=True, **settings).report
    for figure in ("estimate", "std_error"):
        np.testing.assert_allclose([row[figure] for row in report["coefficients"]], ANSWERS[name][figure], rtol=1e-6)
    assert report["log_likelihood"] == pytest.approx(ANSWERS[name]["log_likelihood"], abs=1e-6)
