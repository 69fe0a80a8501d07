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
