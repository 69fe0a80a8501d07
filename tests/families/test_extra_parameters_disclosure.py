"""The negative binomial and ordinal families under the sites' rules, and in a consortium."""

import numpy as np
import pytest
from kit.consortium import Members
from kit.families import clinic
from kit.marked_patient import OTHER_SECRET, SECRET, Study, marked_table, run_series
from kit.paths import KIT_POLICY
from kit.reader import sums_that_follow, texts_that_follow
from kit.regression import sites_of, table_of

from dsml_flower import InputError, RunError, simulate
from dsml_flower.strategies import Regression

OUTCOMES = {"negative-binomial": "visits", "ordinal": "score"}
each_family = pytest.mark.parametrize("family", OUTCOMES)


def with_outcomes(table):
    random = np.random.default_rng(0)
    return table.assign(visits=random.negative_binomial(2, 0.4, len(table)), score=random.integers(0, 4, len(table)))


@pytest.mark.slow
@each_family
def test_a_series_of_studies_does_not_give_the_marked_patient_away(family, tmp_path):
    formula = f"{OUTCOMES[family]} ~ cd4 + sex"
    series = [
        Study(family, formula, {"by_site": True}),
        Study(family, formula, {"where": "age < 97"}),
        Study(family, f"{formula} + age", {"site_intercepts": True}),
        Study("evaluate"),
    ]
    answers, other_answers = (
        run_series(with_outcomes(marked_table("oldest", 0, secret, tiny_site=False)), series, tmp_path / name)
        for name, secret in (("first", SECRET), ("twin", OTHER_SECRET))
    )
    assert [answer.folder is not None for answer in answers] == [True, False, True, True]
    assert not sums_that_follow(answers, other_answers, SECRET, OTHER_SECRET)
    assert not texts_that_follow(answers, other_answers, SECRET, OTHER_SECRET)


@each_family
def test_a_patient_who_is_alone_in_a_combination_stops_the_fit(family, tmp_path):
    table = with_outcomes(marked_table("lone combination", 0))
    (answer,) = run_series(table, [Study(family, f"{OUTCOMES[family]} ~ hiv + art")], tmp_path, remembering=False)
    assert "max-leverage" in answer.printed


def test_a_class_of_a_few_patients_stops_the_fit_until_it_is_merged():
    rows = clinic().drop(columns="ward")
    rows.loc[[0, 1], "score"] = 5
    settings = {"formula": "score ~ age", "policy": KIT_POLICY}
    with pytest.raises((InputError, RunError), match="min-group-rows"):
        simulate(Regression(family="ordinal"), sites_of(rows), levels={"score": range(6)}, **settings)
    merged = simulate(Regression(family="ordinal"), sites_of(rows), recode=["score:5=4"], **settings)
    assert merged.report["classes"] == list("01234")


@pytest.mark.slow
def test_a_consortium_gives_the_fits_and_shares_their_sections(tmp_path):
    rows = clinic().query("site != 'pisa'")[["site", "age", "sex", "visits", "score"]]
    with Members(tmp_path, sites_of(rows)) as members:
        for family, key in (("negative-binomial", "theta"), ("ordinal", "proportional_odds")):
            formula = f"{OUTCOMES[family]} ~ age + sex"
            report = members.approved_fit("--family", family, "--formula", formula, "--cv", 3, "--purpose", family)
            expected = simulate(Regression(family=family), sites_of(rows), formula=formula).report
            np.testing.assert_allclose(table_of(report).estimate, table_of(expected).estimate, rtol=1e-6)
            at_site = [path.read_text() for path in (tmp_path / "bern" / "studies").glob("*/report.json")]
            assert any(f'"{key}"' in text for text in at_site)
