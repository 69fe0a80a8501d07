"""Value labels that contradict each other between sites, and stray codes beside a yes or no."""

import re

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from kit.values import assert_pooled, cohort, cohorts, fit, warned

from dsml_flower import InputError, run_study
from dsml_flower.clients import Policy, client_app
from dsml_flower.disclosure.summaries import withheld_summary
from dsml_flower.engines.grid.internals import task_identity
from dsml_flower.engines.local.embedded import EmbeddedGrid
from dsml_flower.strategies import NewtonLogistic
from dsml_flower.tables.agreement.summary import summarise
from dsml_flower.tables.checks.missing_codes import stray_code
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.reading import read_table

RIGHT = cohorts()
BY_CODE = {"event": {"positive": ["1"]}, "sex": {"numeric": ["sex"]}}
POLICIES = pytest.mark.parametrize("policy", [None, Policy()])


@pytest.fixture
def labelled(tmp_path):
    def labelled(column, *books):
        """Each book has the code and label of the right 0 first, and then those of the right 1."""
        for (site, rows), book in zip(RIGHT.items(), books, strict=True):
            rows = rows.assign(**{column: np.array(list(book))[rows[column]]})
            pyreadstat.write_sav(rows, tmp_path / f"{site}.sav", variable_value_labels={column: book})
        return [tmp_path / f"{site}.sav" for site in RIGHT]

    return labelled


def with_stray(column, code):
    return RIGHT | {"b": pd.concat([RIGHT["b"], cohort(5, 15).assign(**{column: code})], ignore_index=True)}


@POLICIES
@pytest.mark.parametrize("column", BY_CODE)
def test_swapped_labels_are_said_and_the_advice_mends_them(column, policy, labelled):
    files = labelled(column, {0: "no", 1: "yes"}, {1: "No", 0: "Yes"})
    said = warned(fit(files, policy=policy, **BY_CODE[column]))
    assert "value labels differ" in said
    mends = re.findall(rf"b:{column}:\d=\d", said)
    assert_pooled(fit(files, policy=policy, recode=mends, strict=True, complete_cases=True, **BY_CODE[column]), RIGHT)
    assert "value labels differ" in warned(fit(files, recode=[f"{column}:0=1,1=0"], **BY_CODE[column]))


def test_deployed_sites_compare_their_labels(labelled, tmp_path):
    labelled("event", {0: "alive", 1: "dead"}, {1: "alive", 0: "dead"})

    def study(own):
        for site, recode in (("a", []), ("b", own)):
            text = f'name = "{site}"\nout = "{site}"\n[data]\nfile = "{site}.sav"\nrecode = {recode}\n'
            (tmp_path / f"{site}.toml").write_text(text)
        with task_identity():
            grid = EmbeddedGrid(client_app, [{"site-config": str(tmp_path / f"{site}.toml")} for site in RIGHT])
            return run_study(grid, NewtonLogistic(), label="event", positive=["1"], expected_sites=2)

    assert "value labels differ" in warned(study([]))
    mended = study(["event:0=1,1=0"])
    assert not warned(mended)
    assert_pooled(mended, RIGHT)


def test_labels_that_agree_pass_and_other_wording_can_be_accepted(labelled):
    fit(labelled("sex", {0: "F", 1: "M"}, {0: "f", 1: "m", 2: "other"}), numeric=["sex"], strict=True)
    files = labelled("sex", {0: "F", 1: "M"}, {0: "female", 1: "male"})
    assert "value labels differ" in warned(fit(files, numeric=["sex"]))
    assert_pooled(fit(files, numeric=["sex"], distinct_levels=["sex"], strict=True), RIGHT)


def test_only_named_codes_of_used_columns_have_a_digest(tmp_path):
    rows = RIGHT["a"].assign(ward=RIGHT["a"]["sex"])
    rows.loc[0, ["sex", "event"]] = 2
    books = {name: {0: "none", 1: "common", 2: "rare", 3: "unused"} for name in ("sex", "ward", "event")}
    pyreadstat.write_sav(rows, tmp_path / "a.sav", variable_value_labels=books)
    options = ColumnOptions(label="event", positive=("1",), numeric=("sex", "ward"), drop=("ward",))
    sent = withheld_summary(summarise(read_table(tmp_path / "a.sav", options), options), 5)
    assert {name: list(book) for name, book in sent.origin.codebooks.items()} == {
        "sex": ["0", "1"],
        "event": ["0", "1"],
    }
    assert "common" not in str(sent)


@pytest.mark.parametrize(
    "books", [({2: "No", 1: "Yes"}, {0: "No", 1: "Yes"}), ({2: "No", 1: "Yes"}, {3: "No", 0: "Yes"})]
)
def test_one_class_under_two_codes_is_refused(books, labelled):
    files = labelled("event", *books)
    with pytest.raises(InputError, match=r"positive\W+Yes") as refusal:
        fit(files)
    assert_pooled(fit(files, positive=["Yes"], strict=True), RIGHT)
    assert_pooled(fit(files, recode=re.findall(r"event:\d \w+=\w+", str(refusal.value)), strict=True), RIGHT)


@POLICIES
@pytest.mark.parametrize(
    ("column", "code", "settings"),
    [("sex", 2, {}), ("sex", 3, {}), ("sex", -1, {}), ("event", 2, {}), ("event", 2, {"positive": ["1"]})],
)
def test_a_stray_code_at_one_site_is_said(column, code, settings, policy):
    sites, settings = with_stray(column, code), settings | {"policy": policy, "strategy": NewtonLogistic(C=1)}
    assert f"'{column}'" in warned(fit(sites, **settings))
    value = [f"{column}={code}"]
    for remedy in ({"missing": value}, {"not_missing": value}, {"distinct_levels": [column]}):
        assert not warned(fit(sites, **settings, **remedy))


@pytest.mark.parametrize(("column", "code"), [("sex", -1), ("sex", 3), ("event", -1), ("event", 4)])
def test_a_stray_code_in_one_file_is_said(column, code):
    assert f"'{column}'" in warned(fit(with_stray(column, code)["b"], NewtonLogistic(C=1), sites=2))


def test_a_third_value_may_be_meant_or_too_rare_for_the_others():
    fit(with_stray("event", 2), positive=["1", "2"], strict=True)
    fit(with_stray("sex", 2) | {"a": cohort(1, 30)}, strict=True)


@pytest.mark.parametrize(
    "counts", [{-1: 20, 0: 200, 1: 25}, {0: 90, 1: 90, 2: 5}, {0: 200, 1: 12, 3: 1}, {0: 50, 1: 50, 5: 50}]
)
def test_scales_counts_and_doses_have_no_stray_code(counts):
    assert stray_code(np.repeat(list(counts), list(counts.values())).astype(float)) is None


def test_a_rare_minus_one_passes_in_a_table_of_signed_answers():
    fit(with_stray("sex", -1)["b"].assign(trend=np.resize([-1, 0, 1], 165)), sites=2, strict=True)
