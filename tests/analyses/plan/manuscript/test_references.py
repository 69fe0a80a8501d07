"""A reference is cited by the words of a sentence, so a reworded sentence must not lose it."""

import re

import numpy as np
import pytest
from kit.follow_ups import follow_ups
from kit.manuscripts import text_of

from dsml_flower import describe, simulate
from dsml_flower.analyses.plan.manuscript.methods.references import REFERENCES
from dsml_flower.strategies import Additive, Regression


@pytest.mark.slow
def test_every_reference_is_cited_by_some_analysis_and_every_citation_has_its_reference():
    rows = follow_ups((70,) * 5)
    random = np.random.default_rng(0)
    rows["treated"] = 1 * (rows.arm == "B")
    rows["family"] = rows.index // 2
    rows["gappy"] = rows.age.where(rows.index % 7 > 0)
    rows["score"] = rows.site.map(ord) * (1 + rows.age / 30) + random.normal(size=len(rows))
    rows["high"] = 1 * (rows.site.map(ord) + random.normal(size=len(rows)) > ord("c"))
    cox = {"family": "cox", "time": "days"}
    competing = {"time": "days", "positive": [1], "competing": [2]}
    weighted = {"formula": "event ~ treated", "propensity": "treated ~ age"}

    def fit(strategy=None, **settings):
        return simulate(strategy or Regression(), rows, site_column="site", **settings)

    results = [
        describe(rows, site_column="site", by="sex", formula="event ~ age", time="days", masked=True),
        describe(rows, site_column="site", formula="status ~ age", weights="weight", **competing),
        fit(Regression(by_site=True), formula="event ~ sex + spline(age, 2)", effect="sex", times=[500], **cox),
        fit(formula="status ~ sex", family="fine-gray", **competing),
        fit(Additive(), formula="event ~ sex + age"),
        fit(formula="stage ~ sex", family="ordinal"),
        fit(Regression(firth=True), formula="event ~ sex"),
        fit(Regression(l1=0.01), formula="event ~ sex + age", cv="sites"),
        fit(formula="event ~ age", cv=2, **cox),
        fit(formula="event ~ age + sex", against="event ~ age", group="family"),
        fit(formula="score ~ age + (1 + age | site)", family="gaussian"),
        fit(formula="high ~ age + (1 | site)"),
        fit(formula="event ~ gappy + arm", impute=3, **cox),
        fit(formula="event ~ gappy + arm", impute=2, group="family", **cox),
        fit(**weighted, estimand="ate", **cox),
        fit(**weighted, estimand="att"),
        fit(**weighted, estimand="ato"),
    ]
    paper = text_of({f"analysis{index}": result for index, result in enumerate(results)})
    assert [cue for cue, entry in REFERENCES if entry not in paper.references] == []
    assert not re.search(r"\([A-Za-z ,-]+, \d{4}\)", paper.text)
