"""What a person reads in the terminal: the result first, each warning once, and all of it on one screen."""

import json
import logging
import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from kit.common import command, hospitals, rare_patients, write_sites

from dsml_flower import simulate
from dsml_flower.cli.progress import progress
from dsml_flower.methods.regression.report import ratios
from dsml_flower.methods.regression.report.contents import Figures
from dsml_flower.methods.regression.report.section import EstimatesSection
from dsml_flower.report.terminal import as_text, run_summary
from dsml_flower.strategies import Regression
from dsml_flower.support.log import log

FORMULA = ("--formula", "label ~ age + dose + ward")


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return [path.name for path in write_sites(tmp_path, hospitals())]


def table_lines(text):
    return [line for line in text.splitlines() if "  " in line]


def cells_of(text, term):
    line = next(line for line in text.splitlines() if line.startswith(term))
    return re.split(r" {2,}", line.strip())


def test_the_estimates_come_first_and_the_rest_is_for_the_page_and_verbose(files):
    arguments = ("fit", *files, *FORMULA, "--site-intercepts", "--unadjusted", "--out", "out")
    shown = command(*arguments).out
    lines = shown.splitlines()
    assert lines[0] == "Odds of 'yes' against 'no' in 'label'"
    assert len(lines) <= 24
    assert max(map(len, table_lines(shown))) <= 80
    complete = len(pd.concat(hospitals()).dropna())
    assert f"360 read, 0 without an outcome, {360 - complete} incomplete, {complete} analysed" in shown
    assert lines[-2].startswith("No row left any site")
    verbose, page = command(*arguments, "--verbose").out, Path("out/report.html").read_text()
    for detail in ("Learnt about each site alone", "bytes sent", "(intercept) site=bern", "Complete cases only"):
        assert detail not in shown
        assert detail in verbose
        assert detail in page


@pytest.mark.parametrize("flags", [(), ("--verbose",), ("--masked",)])
def test_each_warning_is_printed_once(files, flags):
    leeds = pd.read_csv("leeds.csv")
    leeds.assign(age=leeds["age"] * 365).to_csv("leeds.csv", index=False)
    shown = command("fit", *files, *FORMULA, "--test", "bern.csv", "--out", "out", *flags)
    assert shown.status == 0
    warnings = json.loads(Path("out/report.json").read_text())["warnings"]
    assert "Is the unit different" in " ".join(warnings)
    assert shown.out.count("Warning: ") == len(warnings)
    assert "Is the unit different" not in shown.err


def test_a_run_that_fails_still_shows_its_warnings(files):
    leeds = pd.read_csv("leeds.csv")
    leeds.assign(age=leeds["age"] * 365).to_csv("leeds.csv", index=False)
    shown = command("fit", *files, *FORMULA, "--reference", "ward=south", "--out", "out")
    assert shown.status == 2
    assert shown.err.count("Is the unit different") == 1
    assert shown.err.index("Warning:") < shown.err.index("Error:")


def test_a_warning_that_no_report_will_have_is_printed_at_once(capsys):
    with progress(verbose=False):
        log.log(logging.WARNING, "Site 'bern' went offline.")
        assert capsys.readouterr().err == "Warning: Site 'bern' went offline.\n"


@pytest.mark.parametrize(
    ("flags", "sent"),
    [
        ("--strategy newton", "counts, sums"),
        ("--strategy newton --masked", "masked sums"),
        ("--strategy landmark-svm", "cluster means"),
        ("--strategy dsvm", "training rows left the sites"),
    ],
)
def test_one_line_says_what_left_the_sites(files, flags, sent):
    shown = command("fit", *files, "--label", "label", *flags.split(), "--out", "out").out
    assert sent in shown.splitlines()[-2]
    assert ("masked" in shown.splitlines()[-2]) == ("--masked" in flags)


def test_ratios_are_alike_down_a_column_and_a_large_unit_is_named():
    sites = {name: rows.assign(dose=rows["dose"] * 10_000) for name, rows in hospitals().items()}
    run = simulate(Regression(), sites, formula="label ~ age + dose + ward")
    shown, dose = str(run), run.report["coefficients"][2]
    for term in ("age", "dose", "ward=north", "ward=west"):
        *_, ratio, interval, _ = cells_of(shown, term)
        assert re.fullmatch(r"\d+\.\d\d \d+\.\d\d to \d+\.\d\d", f"{ratio} {interval}")
    name, *_, ratio, _, _ = cells_of(shown, "dose")
    assert name == "dose (per 1,000)"
    assert float(ratio) == pytest.approx(math.exp(1000 * dose["estimate"]), abs=0.005)
    assert dose["odds_ratio"] == pytest.approx(math.exp(dose["estimate"]))


def test_a_column_of_0_and_1_is_never_given_per_ten():
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"treated": random.integers(2, size=400), "visits": random.poisson(1e6, 400)})
    shown = str(simulate(Regression(family="poisson"), rows, formula="visits ~ treated", sites=2))
    assert cells_of(shown, "treated")[0] == "treated"


def test_a_table_with_a_tiny_or_a_huge_ratio_has_three_figures():
    show = ratios.format_for([Figures(ratio=0.00342, ci_low=0.001, ci_high=0.0117), Figures(ratio=1.5)])
    values = (0.00342, 0.9034, 1.5, 23.96, 999.7, 23_680, 3e21)
    assert list(map(show, values)) == ["0.00342", "0.903", "1.50", "24.0", "1,000", "23,700", "3.00e+21"]


def test_a_reversal_within_sites_is_in_the_headline_the_table_and_the_files(tmp_path):
    """Within each site the odds ratio is 0.5. The treated are mostly at the site where the outcome is common."""
    cells = {
        "high": {(1, 1): 400, (1, 0): 200, (0, 1): 80, (0, 0): 20},
        "low": {(1, 1): 10, (1, 0): 100, (0, 1): 100, (0, 0): 500},
    }
    sites = {
        site: pd.DataFrame([cell for cell, rows in counts.items() for _ in range(rows)], columns=["treated", "y"])
        for site, counts in cells.items()
    }
    run = simulate(Regression(), sites, formula="y ~ treated")
    pooled, shown = f"{410 / 300 / (180 / 520):.2f}", str(run)
    assert shown.startswith(f"The odds ratio of treated is {pooled} pooled, but 0.50 within sites.")
    assert {pooled, "0.50"} <= set(cells_of(shown, "treated"))
    run.save(tmp_path)
    saved = pd.read_csv(tmp_path / "coefficients.csv", index_col="term").loc["treated"]
    assert saved["within_sites_odds_ratio"] == pytest.approx(0.5, abs=1e-3)
    assert saved["within_sites_std_error"] == pytest.approx(run.report["coefficients"][1]["within_sites"]["std_error"])


def test_three_fits_of_long_terms_fit_a_screen():
    sites = {
        name: rows.rename(columns={"ward": "the_ward_to_which_the_patient_was_first_admitted"})
        for name, rows in hospitals().items()
    }
    report = simulate(
        Regression(unadjusted=True), sites, formula="label ~ age + the_ward_to_which_the_patient_was_first_admitted"
    )._contents
    terms = [
        term._replace(within_sites=term.figures, differs_within_sites=term.reference is not None)
        for term in report.section(EstimatesSection).estimates.coefficients
    ]
    shown = as_text(
        run_summary(
            replace(
                report,
                sections=[EstimatesSection(report.section(EstimatesSection).estimates._replace(coefficients=terms))],
            )
        )
    )
    headers = [line.split()[1] for line in shown.splitlines() if line.startswith("term ")]
    assert headers[:2] == ["pooled", "unadjusted"]
    assert max(map(len, table_lines(shown))) <= 80


def test_a_comparison_of_a_rare_outcome_leads_with_auc_and_calibration(tmp_path):
    files = write_sites(tmp_path, {f"site{seed}": rare_patients(300, seed, 0.06) for seed in range(2)})
    shown = command("compare", *files, "--label", "label", "--strategy", "newton,one-shot-sgd").out
    assert shown.startswith("By AUC, the best strategy is")
    assert cells_of(shown, "method")[:4] == ["method", "AUC", "obs/exp", "slope"]
    assert max(map(len, table_lines(shown))) <= 80
    assert "class-weight" not in shown
