"""A summary keeps to one screen whatever the study's size, and says what it leaves to the page."""

import io
import logging
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from flwr.common.logger import console_handler
from kit.common import hospitals, patients

from dsml_flower import describe, simulate
from dsml_flower.cli.progress import progress
from dsml_flower.methods.regression.report import ratios
from dsml_flower.methods.regression.report.contents import Figures
from dsml_flower.methods.regression.report.section import EstimatesSection
from dsml_flower.report import page
from dsml_flower.report.terminal import as_text, run_summary
from dsml_flower.strategies import Regression
from dsml_flower.support.log import flower_lines, log
from dsml_flower.support.notices import Notice
from dsml_flower.tables.checks.codings import Coding, codebook_warnings, overlap_warnings

SCREEN = 39  # a command adds a line on the files that it saved


def summary(report, verbose=False):
    return as_text(run_summary(report, verbose))


def cells_of(text, name):
    return [re.split(r" {2,}", line.strip()) for line in text.splitlines() if line.strip().startswith(name)]


def many_columns(count):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(1500, count))).add_prefix("x")
    rows["site"] = np.repeat(["a", "b", "c"], 500)
    slope = np.where(rows["site"] == "a", 2.0, 0.0)
    rows["y"] = slope * rows["x0"] + random.normal(size=1500)
    return rows


@pytest.fixture(scope="module")
def six_classes():
    return simulate(Regression(), hospitals((400, 400, 400), classes=tuple("abcdef")), label="label", cv="sites")


def test_the_tables_of_many_classes_keep_to_a_screen(six_classes):
    shown = str(six_classes)
    assert len(shown.splitlines()) <= SCREEN
    unshown = 5 - shown.count("Odds of ")
    assert 0 < unshown < 5
    assert f"the odds of {unshown} more classes" in shown
    assert "all sites" in shown
    assert summary(six_classes._contents, verbose=True).count("Odds of ") == 5


def test_the_ratios_of_all_classes_have_one_format(six_classes):
    report = six_classes._contents
    terms = [
        term._replace(ratio=1.5, ci_low=0.5, ci_high=2.5, units=1)
        for term in report.section(EstimatesSection).estimates.coefficients
    ]
    terms[-1] = terms[-1]._replace(ci_low=0.002)
    report = replace(
        report, sections=[EstimatesSection(report.section(EstimatesSection).estimates._replace(coefficients=terms))]
    )
    for shown in (summary(report), summary(report, verbose=True), page.run_page(report, "")):
        assert "0.500 to 2.50" in shown
        assert "0.50 to 2.50" not in shown


def test_a_ratio_whose_interval_hugs_one_is_for_ten_units():
    assert ratios.units_to_show(Figures(estimate=-0.004, ratio=0.996, ci_low=0.983, ci_high=1.009)) == 10
    assert ratios.units_to_show(Figures(estimate=-0.004, ratio=0.996, ci_low=0.8, ci_high=1.24)) == 1


def test_a_column_has_the_same_units_for_every_class():
    sites = hospitals((400, 400, 400), classes=tuple("abcdef"))
    rescaled = {name: rows.assign(age=rows["age"] * 5) for name, rows in sites.items()}
    shown = summary(simulate(Regression(), rescaled, label="label")._contents, verbose=True)
    assert [cells[0] for cells in cells_of(shown, "age (")] == ["age (per 10)"] * 5


def test_one_value_of_controls_is_named_once():
    run = simulate(Regression(), hospitals(classes=tuple("abc")), label="label", positive=["b", "c"])
    assert "The controls are 'a' at every site." in str(run)


def test_the_classes_are_counted_and_named(six_classes):
    assert "learnt 'label' (6 classes: 'a', 'b', 'c', 'd', 'e' and 1 more) from 1,200 rows" in str(six_classes)
    merged = simulate(Regression(), hospitals(classes=tuple("abc")), label="label", positive=["b", "c"])
    assert "learnt 'label' (2 classes; the cases are 'b', 'c') from" in str(merged)


def test_a_long_model_keeps_what_was_asked_for():
    names = [f"x{at}" for at in range(45)]
    strategy = Regression(family="gaussian", by_site=True, against="y ~ x0")
    run = simulate(strategy, many_columns(45), site_column="site", formula=f"y ~ {' + '.join(names)}")
    shown = str(run)
    assert len(shown.splitlines()) <= SCREEN
    assert f"{45 - len(cells_of(shown, 'x'))} more terms" in shown
    assert "likelihood ratio" in shown
    differing = sum(term.p_value < 0.05 for term in run._contents.section(EstimatesSection).estimates.heterogeneity)
    assert f"differ (p < 0.05) for {differing} of 45 terms: x0 (I² 100%)" in shown
    assert "learnt 'y' from" in shown


def test_no_warning_is_cut_and_the_estimates_outlast_them():
    report = simulate(Regression(family="gaussian"), many_columns(20), site_column="site", label="y")._contents
    shown = summary(replace(report, warnings=[Notice(f"Number {at}.") for at in range(50)]))
    assert shown.count("Warning: ") == 50
    assert len(cells_of(shown, "x")) >= 14


def test_a_headline_of_risks_has_no_accuracy_and_no_empty_verdict():
    report = simulate(Regression(), hospitals(), label="label", cv=3)._contents

    def with_verdicts(*verdicts):
        sites = [
            site._replace(verdict=site.verdict._replace(words=words))
            for site, words in zip(report.validation.sites, verdicts, strict=True)
        ]
        return replace(report, validation=report.validation._replace(sites=sites))

    undecided = with_verdicts(*["too few rows to tell"] * 3)
    assert "too few rows to tell" not in summary(undecided)
    assert "ccuracy" not in summary(undecided)
    assert "too few rows to tell" in summary(undecided, verbose=True)
    assert "accuracy" in summary(undecided, verbose=True)
    assert "worse at 1 site" in summary(with_verdicts("worse", "too few rows to tell", "too few rows to tell"))


def test_a_warning_spells_out_only_a_few_settings():
    def coding(codes):
        return Coding({str(code): 20 for code in codes}, 20 * len(codes), incomplete=False)

    (many,) = overlap_warnings("ward", {"a": coding(range(10)), "b": coding(range(10, 20))})
    assert many.text.count("⟦recode=") == 2
    assert "and likewise for 8 more" in many.text
    (few,) = overlap_warnings("sex", {"a": coding([0, 1]), "b": coding([1, 2])})
    assert few.text.count("⟦recode=") == 2
    assert "likewise" not in few.text
    books = {site: {str(code): f"{site}{code}" for code in range(20)} for site in "ab"}
    (labelled,) = codebook_warnings("ward", books)
    assert "and likewise for 18 more" in labelled.text


def test_quartiles_have_only_the_decimals_that_they_need():
    rows = pd.DataFrame({"births": [0] * 60 + [1] * 35 + [2] * 5, "grams": np.repeat([2500, 3000, 3500, 4000], 25)})
    rows["dose"] = np.repeat([0.25, 0.5, 0.75], [35, 30, 35])
    shown = str(describe(rows, sites=2))
    medians = {cells[1] for cells in cells_of(shown, "median")}
    assert medians == {"0 (0, 1)", "3250 (2875, 3625)", "0.50 (0.25, 0.75)"}


def test_table_one_of_groups_fits_a_screen():
    rows = patients(300).assign(age=lambda frame: frame["age"] + 100)
    shown = str(describe(rows, sites=2, by="label"))
    assert max(len(line) for line in shown.splitlines() if "  " in line) <= 80
    lower, median, upper = rows["age"].quantile([0.25, 0.5, 0.75])
    assert float(cells_of(shown, "median")[0][1]) == pytest.approx(median, abs=0.06)
    quartiles = cells_of(shown, "quartiles")[0][1].split(", ")
    assert list(map(float, quartiles)) == pytest.approx([lower, upper], abs=0.06)


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("shown", [lambda: progress(verbose=True), lambda: flower_lines(logging.INFO)])
@pytest.mark.parametrize(("stream", "coloured"), [(io.StringIO, False), (Terminal, True)])
def test_flowers_lines_have_colour_only_on_a_terminal(monkeypatch, shown, stream, coloured):
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setattr(console_handler, "stream", stream())
    monkeypatch.setattr(console_handler, "level", logging.INFO)
    with shown():
        log.info("Reading 1 table")
    written = console_handler.stream.getvalue()
    assert "Reading 1 table" in written
    assert ("\x1b" in written) == coloured
    assert console_handler.colored
