"""A method from outside the package gets what the package's own get: flags, tuning, families and a consortium."""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import pandas as pd
import pytest
from kit.common import hospitals, patients, write_sites
from kit.paths import KIT_POLICY, ROOT
from sklearn.linear_model import Ridge

from dsml_flower import InputError, load_model, simulate
from dsml_flower.extending import Discloses, Fit, Linear, Method, Needs, Sums, SumsRequest, Wrapper, handles
from dsml_flower.strategies import Regression

(EXAMPLE,) = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs" / "architecture.md").read_text(), re.M | re.S)
SITES = {site: rows.dropna() for site, rows in hospitals().items()}
NEW_ROWS = patients(50, seed=9).dropna()


class CrossProducts(Sums):
    products: Annotated[np.ndarray, Discloses("hessians", "the products of the columns and the outcome")]


class SumProducts(SumsRequest[CrossProducts], name="ridge.SumProducts"):
    def shapes(self, schema):
        return {"products": (schema.design.width + 2, schema.design.width + 2)}


@handles(SumProducts)
def sum_products(request, rows):
    columns = np.column_stack([rows.X, np.ones(len(rows.y)), rows.y])
    return CrossProducts(rows=len(rows.y), products=columns.T @ columns)


@dataclass(kw_only=True)
class RidgeRegression(Method):
    alpha: float = 1.0

    def needs(self):
        return Needs(replies=(CrossProducts,), families=("gaussian",))

    def train(self, sites):
        products = sites.total(SumProducts()).products
        penalty = np.diag([self.alpha] * sites.design.width + [0])
        return Fit(Linear(np.linalg.solve(products[:-1, :-1] + penalty, products[:-1, -1])[None]))


@pytest.mark.parametrize("settings", [{}, {"policy": KIT_POLICY}], ids=["clear", "the kit's policy"])
def test_it_fits_another_family_and_is_tuned_by_a_list(settings):
    sites = {site: rows.assign(score=rows["age"] / 10 - rows["dose"] + rows.index % 3) for site, rows in SITES.items()}
    method = RidgeRegression(alpha=[1e5, 2.0])
    run = simulate(method, sites, formula="score ~ age + dose", family="gaussian", cv=3, **settings)
    assert run.report["tuning"]["chosen"] == {"alpha": 2.0}
    pooled = pd.concat(sites)
    columns = pooled[["age", "dose"]]
    standardised = (columns - columns.mean()) / columns.std(ddof=0)
    expected = Ridge(alpha=2.0).fit(standardised, pooled["score"]).predict(standardised)
    np.testing.assert_allclose(run.model.predict(pooled), expected, rtol=1e-7)


def test_a_family_that_it_does_not_name_is_refused():
    with pytest.raises(InputError, match=r"binomial.* cannot be combined with RidgeRegression"):
        simulate(RidgeRegression(), SITES, label="label")


@dataclass(kw_only=True)
class Shrunk(Wrapper):
    """Multiplies the slopes of another method's fit by one factor."""

    factor: float = 0.5

    def train(self, sites):
        fit = self.inner.train(sites)
        coef = fit.predictor.coef.copy()
        coef[:, :-1] *= self.factor
        return Fit(replace(fit.predictor, coef=coef))


def test_a_wrapper_passes_on_needs_settings_and_lists():
    settings = {"formula": "age ~ dose + ward", "policy": KIT_POLICY}
    whole = simulate(Regression(family="gaussian"), SITES, **settings)
    halved = simulate(Shrunk(inner=Regression(family="gaussian", seed=3)), SITES, **settings)
    np.testing.assert_allclose(halved.model.coef_, whole.model.coef_ / 2)
    assert halved.report["settings"]["seed"] == 3

    tuned = simulate(Shrunk(inner=Regression(C=[1e-6, 10]), factor=[0.01, 1]), SITES, label="label", cv=3)
    assert tuned.report["tuning"]["chosen"] == {"C": 10, "factor": 1}
    with pytest.raises(InputError, match="two penalties"):
        simulate(Shrunk(inner=Regression(C=1, firth=True)), SITES, label="label")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A folder in which the manual's example is an installed package, beside a package that is broken."""
    folder = tmp_path_factory.mktemp("installed")
    (folder / "centroids.py").write_text(EXAMPLE)
    metadata = folder / "centroids-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: centroids")
    (metadata / "entry_points.txt").write_text(
        "[dsml_flower.methods]\nnearest-mean = centroids:NearestMean\nbroken = no_such_module:Method\n"
    )
    return folder


def with_installed(installed, folder, script):
    """Run a script in a new process, where `command` runs dsml-flower. Flags are made when a process starts."""
    path = os.pathsep.join([str(installed), str(ROOT / "tests"), str(ROOT)])
    done = subprocess.run(
        [sys.executable, "-c", f"from kit.common import command\n{script}"],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


def report_in(folder):
    return json.loads((folder / "report.json").read_text())


ON_THE_COMMAND_LINE = """
files = "bern.csv", "leeds.csv", "oslo.csv"
ours = "--label", "label", "--strategy", "nearest-mean"
assert "--shrink X,X" in command("fit", "--help").out
assert command("fit", *files, *ours, "--shrink", "5,0", "--cv", "3", "--out", "tuned").status == 0
assert command("fit", "--study", "tuned/study.toml", "--out", "again").status == 0
assert command("compare", *files, *ours, "--shrink", "5,0", "--out", "compared").status == 0
assert command("check", *files, *ours, "--policy", POLICY).status == 0
assert "--shrink had no effect" in command("fit", *files, *ours[:3], "newton", "--shrink", "1").out
assert "broken cannot be loaded" in command("fit", *files, *ours[:3], "broken").err
"""


@pytest.mark.slow
def test_an_installed_method_has_a_name_and_flags(installed, tmp_path):
    write_sites(tmp_path, SITES)
    with_installed(installed, tmp_path, f"POLICY = {str(KIT_POLICY)!r}{ON_THE_COMMAND_LINE}")
    report = report_in(tmp_path / "tuned")
    assert report["strategy"] == "nearest-mean"
    assert report["tuning"]["chosen"] == {"shrink": 0}
    assert report_in(tmp_path / "again")["validation"] == report["validation"]
    compared = pd.read_csv(tmp_path / "compared" / "comparison.csv").set_index("method")
    assert compared.loc["nearest-mean", "accuracy"] > compared.loc["commonest class", "accuracy"] + 0.1


IN_A_CONSORTIUM = """
from pathlib import Path
from kit.consortium import Members

with Members(Path.cwd()) as members:
    ours = "--label", "label", "--strategy", "nearest-mean"
    members.approved_fit(*ours, "--shrink", "0.1", "--cv", "3")
    assert members.fit(*ours, "--shrink", "0").status == 0  # It varies under one approval.
    assert "centroids.SumByClass" in str(members.audit("bern"))
"""


@pytest.mark.slow
def test_an_installed_method_runs_in_a_consortium(installed, tmp_path):
    from kit.consortium import HAS_EXTRA

    if not HAS_EXTRA:
        pytest.skip("needs the 'consortium' extra")
    with_installed(installed, tmp_path, IN_A_CONSORTIUM)
    assert report_in(tmp_path / "results")["masked"]
    assert np.mean(load_model(tmp_path / "results").predict(NEW_ROWS) == NEW_ROWS["label"]) > 0.7


@pytest.mark.slow
def test_an_installed_method_runs_on_ray(installed, tmp_path):
    pytest.importorskip("ray")
    write_sites(tmp_path, SITES)
    script = """
ours = "bern.csv", "leeds.csv", "oslo.csv", "--label", "label", "--strategy", "nearest-mean"
for engine in ("ray", "embedded"):
    shown = command("fit", *ours, "--engine", engine, "--out", engine)
    assert shown.status == 0, shown.err
"""
    with_installed(installed, tmp_path, script)
    on_ray, embedded = (load_model(tmp_path / engine).scores(NEW_ROWS) for engine in ("ray", "embedded"))
    np.testing.assert_array_equal(on_ray, embedded)


PACKAGE = """
from dataclasses import dataclass, field
from typing import Annotated, Literal
from dsml_flower.extending import *
from dsml_flower.strategies import Regression

class Own(Reply):
    mean: Annotated[float, Discloses("results", "its own mean age")]

@dataclass(kw_only=True)
class Plain(Wrapper):
    inner: Method = field(default_factory=Regression)

@dataclass(kw_only=True)
class Good(Plain):
    ddof: int = 0
    cap: float | None = 5.0
    tags: tuple[str, ...] = setting((), "T,T")
    hidden: list = field(default_factory=list)

    def train(self, sites):
        return Fit(self.inner.train(sites).predictor, notes=f"Tags {self.tags}.")

def faulty(name, kind, *default):
    attributes = {"__annotations__": {name: kind}} | {name: setting(value) for value in default}
    return dataclass(kw_only=True)(type("Faulty", (Plain,), attributes))

Choice = faulty("how", Literal["a"], "a")
Floats = faulty("priors", list[float] | None, None)
Reserved = faulty("threshold", float, 0.5)
Clashing = faulty("degree", float, 0.5)
Required = faulty("k", int)
"""

SETTINGS_ON_THE_COMMAND_LINE = """
import json
from pathlib import Path

fit = "fit", "bern.csv", "leeds.csv", "oslo.csv", "--label", "label", "--strategy"
flags = "--C", "0.001", "--site-intercepts", "--tags", "ab,cd", "--ddof", "0,1", "--cv", "3"
assert command(*fit, "good", *flags, "--out", "first").status == 0
assert command("fit", "--study", "first/study.toml", "--out", "again").status == 0
for folder in ("first", "again"):
    report = json.loads(Path(folder, "report.json").read_text())
    expected = {"strategy": "good", "C": 0.001, "site-intercepts": True, "tags": ["ab", "cd"], "ddof": [0, 1]}
    assert expected.items() <= report["settings"].items(), report["settings"]
    assert "Tags ('ab', 'cd')." in report["notes"]

assert command("fit", "--help").status == 0
for strategy, words in {
    "choice": "field how has the type typing.Literal['a']. Give it one of",
    "floats": "field priors has the type list[float]",
    "reserved": "field threshold has the name of one of a study's own settings. Rename",
    "clashing": "field degree has the type float, but in dsvm",
    "required": "required needs --k",
}.items():
    assert words in command(*fit, strategy).err, strategy
assert command(*fit, "required", "--k", "1").status == 0
Path("absent.toml").write_text("strategy = 'gnb'\\nsmoothing = 1")
assert "'gnb' is not installed" in command("fit", "--study", "absent.toml").err
"""

WHAT_IS_REPEATED = """
from dsml_flower import simulate
from dsml_flower.strategies import OneShotSGD, Regression
from others import Good

class Child(Good):
    pass

class Retrained(Regression):
    def train(self, sites):
        return super().train(sites)

assert Good(inner=Regression(C=[1, 2], family="binomial", seed=3), cap=2).strategy_name() == "good"
with_other_inner = Good(inner=Retrained()), Good(inner=Good(ddof=1))
for method in (*with_other_inner, Good(hidden=[1]), Good(cap=None), Child(), Retrained()):
    assert method.strategy_name() == type(method).__name__, method
run = simulate(Good(inner=OneShotSGD()), ["bern.csv", "leeds.csv"], label="label")
assert any(note.startswith("The settings of Good were") for note in run.report["notes"])
run.save("other")
assert "'Good' is not installed" in command("fit", "--study", "other/study.toml").err
"""

AT_AN_OPERATORS_DESK = """
from dataclasses import replace
from dsml_flower.site.approvals.request_details import in_full
from dsml_flower.site.approvals.request_phrases import own_results_in_words, what_a_yes_covers
from runpy import run_path

Path("desk").mkdir()
desk = run_path(SCOPE_TESTS)["Desk"](Path("desk").absolute())
assert "only with" not in what_a_yes_covers(desk.ask(label="label", strategy="newton"))
request = desk.ask(label="label", strategy="good", ddof=1)
assert "only with 'ddof' set to '1' and 'cap' set to '5.0'," in what_a_yes_covers(request)
assert in_full(request)["Method"] == "'good' --ddof 1 --cap 5.0"
request = replace(request, scope=replace(request.scope, own_results=("others.Own",)))
assert own_results_in_words(request) == ["its own mean age"]
"""


@pytest.mark.slow
def test_the_settings_of_installed_methods_are_taken_recorded_and_shown_or_else_refused(tmp_path):
    write_sites(tmp_path, SITES)
    (tmp_path / "others.py").write_text(PACKAGE)
    metadata = tmp_path / "others-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: others")
    classes = ("Good", "Choice", "Floats", "Reserved", "Clashing", "Required")
    entry_points = "".join(f"{name.lower()} = others:{name}\n" for name in classes)
    (metadata / "entry_points.txt").write_text(f"[dsml_flower.methods]\n{entry_points}")
    scope_tests = f"SCOPE_TESTS = {str(ROOT / 'tests' / 'site' / 'approvals' / 'test_scope.py')!r}"
    script = scope_tests + SETTINGS_ON_THE_COMMAND_LINE + WHAT_IS_REPEATED + AT_AN_OPERATORS_DESK
    with_installed(tmp_path, tmp_path, script)
