"""A method from outside the package adds a section to the report in a few lines."""

import json
import subprocess
import sys
from dataclasses import dataclass, field, replace

import numpy as np
import pytest
from kit.common import hospitals

from dsml_flower import simulate
from dsml_flower.extending import Chart, Fit, Heading, Logistic, Method, Paragraph, Section, Table
from dsml_flower.report import register
from dsml_flower.report.contents import Report
from dsml_flower.report.json_view import as_json
from dsml_flower.report.page import run_page
from dsml_flower.report.sharing import shared_with
from dsml_flower.report.spreadsheets import csv_bytes
from dsml_flower.strategies import DSVM, Regression
from dsml_flower.support.serialisation.json import from_json, to_json

SITES = hospitals()
NAMES = sorted(SITES)
ODD_TEXT = "<b>[red]ward\x1b"


class Sizes(Section, name="test.Sizes"):
    rows_by_site: dict[str, int]

    def blocks(self, report):
        yield Heading("Sizes")
        yield Paragraph(f"The sites differ in {ODD_TEXT}.")
        yield Table(["site", "rows", ODD_TEXT], [[site, rows, 1 / 3] for site, rows in self.rows_by_site.items()])
        yield Chart("Growth", {ODD_TEXT: [(1, 10), (2, 30), (3, float("nan"))]}, x="year", y="patients")


class SharedSizes(Sizes, name="test.SharedSizes"):
    def headlines(self, report):
        return [f"We counted {len(self.rows_by_site)} sites."]

    def files(self, report):
        return {"sizes.csv": csv_bytes(self.rows_by_site.items()), "model.npz": b"", "../sizes.csv": b""}

    def shared_with(self, site):
        return replace(self, rows_by_site={site: self.rows_by_site[site]})


class Arrays(Section):
    trips: str
    curve: np.ndarray


@dataclass(kw_only=True)
class Counting(Method):
    sections: list = field(default_factory=list)

    def train(self, sites):
        predictor = Logistic(np.zeros((sites.outcome.n_linear_predictors, sites.design.width + 1)))
        return Fit(predictor, sections=self.sections, notes=["A note."], warnings=["A warning."], figures={"steps": 7})


def run_with(*sections):
    return simulate(Counting(sections=list(sections)), SITES, label="label")


def sizes(kind):
    return kind({site: 1000 + position for position, site in enumerate(NAMES)})


def test_its_blocks_are_in_every_view_with_their_text_escaped(tmp_path):
    run = run_with(sizes(Sizes))
    run.save(tmp_path)
    terminal = str(run)
    for text in ("Sizes", "The sites differ in <b>[red]ward\\x1b.", "1,000", "0.3333", "Growth", "10 to 30"):
        assert text in terminal
    page = (tmp_path / "report.html").read_text()
    assert "<h2>Sizes</h2>" in page
    assert 'aria-label="Growth"' in page
    for html in (page, run._repr_html_()):
        assert "<td>1,000</td>" in html
        assert "The sites differ in &lt;b&gt;[red]ward\\x1b." in html
        assert "<b>[red]" not in html
    assert "\x1b" not in terminal + page


def test_its_fields_are_keys_of_the_report_beside_the_figures_notes_and_warnings():
    report = run_with(sizes(Sizes), Arrays("many", np.array([1.0, np.inf]))).report
    assert report["rows_by_site"][NAMES[0]] == 1000
    assert report["curve"] == [1.0, None]
    assert isinstance(report["trips"], int)  # It cannot replace the study's keys.
    assert report["steps"] == 7
    assert "A note." in report["notes"]
    assert "A warning." in report["warnings"]


def test_it_may_have_a_headline_and_files_but_replaces_none_of_ours(tmp_path):
    run = run_with(sizes(SharedSizes))
    run.save(tmp_path / "out")
    assert str(run).startswith(f"We counted {len(NAMES)} sites.")
    assert (tmp_path / "out" / "sizes.csv").read_text().startswith(f"{NAMES[0]},1000\n")
    assert (tmp_path / "out" / "model.npz").stat().st_size > 0
    assert not (tmp_path / "sizes.csv").exists()


def test_it_shares_nothing_with_the_sites_unless_it_says_so():
    private = shared_with(run_with(sizes(Sizes))._contents, NAMES[0])
    assert private.sections == []
    assert "rows_by_site" not in to_json(Report, private)

    shared = shared_with(run_with(sizes(SharedSizes))._contents, NAMES[0])
    received = from_json(Report, to_json(Report, shared))
    assert as_json(received)["rows_by_site"] == {NAMES[0]: 1000}
    assert "<h2>Sizes</h2>" in run_page(received, "")


def test_a_name_that_is_not_installed_is_left_out_and_never_imported():
    text = to_json(Report, run_with(sizes(Sizes))._contents).replace("test.Sizes", "tabnanny.NannyNag")
    assert from_json(Report, text).sections == []
    assert "tabnanny" not in sys.modules


def test_an_unknown_name_is_looked_for_among_the_installed_extensions(monkeypatch):
    def load_installed():
        monkeypatch.setitem(register._classes, "test.Installed", Sizes)

    monkeypatch.setattr("dsml_flower.support.installed.load_installed", load_installed)
    assert register.section_named("test.Installed") is Sizes


def test_a_name_belongs_to_one_class():
    with pytest.raises(TypeError, match="is taken by"):

        class Other(Section, name="test.Sizes"):
            pass


def test_a_process_that_has_imported_no_method_reads_our_sections():
    methods = Regression(by_site=True), DSVM(kernel="linear")
    runs = [simulate(method, SITES, label="label", complete_cases=True) for method in methods]
    program = """
import json, sys
import dsml_flower.analyses
from dsml_flower.report.contents import Report
from dsml_flower.report.json_view import as_json
from dsml_flower.support.serialisation.json import from_json
assert "dsml_flower.methods.regression.report" not in sys.modules
print(json.dumps([as_json(from_json(Report, text)) for text in json.load(sys.stdin)]))
"""
    texts = json.dumps([to_json(Report, run._contents) for run in runs])
    done = subprocess.run([sys.executable, "-c", program], input=texts, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout) == [run.report for run in runs]


class Filing(Section, name="test.Filing"):
    fault: str

    def blocks(self, report):
        yield Heading("Files")

    def files(self, report):
        return {"text": {"mine.txt": "é"}, "no names": "é", "a number": {"mine.txt": 3}}[self.fault]


@pytest.mark.parametrize("fault", ["text", "no names", "a number", "raises"])
def test_a_fault_in_its_files_does_not_cost_the_fit(fault, tmp_path):
    run_with(Filing(fault)).save(tmp_path)
    assert (tmp_path / "model.npz").exists()
    if fault == "text":
        assert (tmp_path / "mine.txt").read_text("utf-8") == "é"
    else:
        assert not (tmp_path / "mine.txt").exists()
