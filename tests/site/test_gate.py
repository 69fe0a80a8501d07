"""Methods from outside the package, honest and not, at the gate."""

import subprocess
import sys
from typing import Annotated

import numpy as np
import pandas as pd
import pytest
from kit.hospitals import hospitals, patients
from kit.pages import code_blocks
from kit.paths import ROOT
from kit.running import audit_lines
from sklearn.neighbors import NearestCentroid

from dsml_flower import RunError, load_model, simulate
from dsml_flower.clients import Policy
from dsml_flower.extending import Discloses, Fit, Logistic, Method, Reply, Request, Sums, handles
from dsml_flower.flower_adapters.strategy import strategy_class
from dsml_flower.methods.catalogue import STRATEGIES, variants

PAGE = (ROOT / "docs" / "architecture.md").read_text()
(EXAMPLE,) = code_blocks(PAGE, "python")


def test_the_architecture_pages_method_runs_with_validation_the_policy_and_the_audit_log(tmp_path):
    exec(EXAMPLE, example := {"__name__": __name__})
    sites, new = (
        {site: rows.drop(columns="ward").dropna() for site, rows in hospitals().items()},
        patients(50, 9).dropna(),
    )
    run = simulate(example["NearestMean"](), sites, label="label", cv=3, policy=Policy(), audit=tmp_path)
    run.save(tmp_path / "out")
    pooled, columns = pd.concat(sites), ["age", "dose"]
    X, at = (((rows[columns] - pooled[columns].mean()) / pooled[columns].std()) for rows in (pooled, new))
    assert list(load_model(tmp_path / "out").predict(new)) == list(
        NearestCentroid().fit(X, pooled["label"]).predict(at)
    )
    assert len(EXAMPLE.splitlines()) < 45 and run.report["trips"] == 4 and "NearestMean learnt" in str(run)
    assert run.report["validation"]["overall"]["accuracy"] > 0.7
    line = audit_lines(tmp_path / "bern")[1]
    assert (line["type"], line["discloses"]) == ("centroids.SumByClass", ["names", "counts", "moments"])
    sites["bern"] = sites["bern"].assign(label=["no"] * 3 + ["yes"] * (len(sites["bern"]) - 3))
    with pytest.raises(RunError, match=r"'bern'.*min-group-rows"):
        simulate(example["NearestMean"](), sites, label="label", policy=Policy())


def trial(hint, make, sites=None, base=Sums, **settings):
    """A study whose sites send `make(rows)` in a field of this type."""
    reply = type("Trial", (base,), {"__annotations__": {"value": hint}})

    class Ask(Request[reply], name="trial.Ask"):
        def check(self, reply, schema):
            pass

    class Asking(Method):
        def train(self, sites):
            sites.ask(Ask())
            return Fit(Logistic(np.zeros((1, sites.design.width + 1))))

    handles(Ask)(
        lambda request, rows: reply(value=make(rows), **({"rows": len(rows.y)} if issubclass(base, Sums) else {}))
    )
    return simulate(Asking(), sites or hospitals(), label="label", **{"policy": Policy(), **settings})


def declared(kind, hint=np.ndarray):
    return Annotated[hint, Discloses(kind, "a trial")]


LEAKS = {
    "the table": lambda rows: rows.X,
    "one row": lambda rows: rows.X[0],
    "on its side": lambda rows: rows.X[:3].T,
    "with its labels": lambda rows: np.column_stack([rows.X, rows.y])[:2],
    "flat, by columns": lambda rows: np.append(rows.X.T.ravel(), 0),
    "in single precision": lambda rows: rows.X[:5].astype(np.float32),
    "as read": lambda rows: np.nan_to_num([rows.table.columns[name].values for name in ("age", "dose")]),
}


@pytest.mark.parametrize("leak", LEAKS)
def test_rows_sent_as_a_sum_are_refused(leak):
    with pytest.raises(RunError, match=r"allow-rows = false.*declares none"):
        trial(declared("gradients"), LEAKS[leak])


def in_whole_years():
    return {
        site: rows.assign(age=rows["age"].round(), dose=1.0 * (rows.index % 2)) for site, rows in hospitals().items()
    }


def test_counts_that_happen_to_be_the_ages_are_no_rows():
    trial(declared("moments"), lambda rows: np.arange(200.0), in_whole_years())


@pytest.mark.parametrize("layout", [np.asarray, np.transpose, np.ravel])
def test_a_column_of_whole_numbers_is_still_found(layout):
    with pytest.raises(RunError, match="declares none"):
        trial(declared("moments"), lambda rows: layout(LEAKS["as read"](rows).T), in_whole_years())


def test_rows_in_a_list_or_of_categories_alone_are_refused_and_allowed_ones_are_counted():
    with pytest.raises(RunError, match="allow-rows"):
        trial(declared("results", list[list[float]]), lambda rows: rows.X.tolist(), base=Reply)
    with pytest.raises(RunError, match="allow-rows"):
        by_class = declared("moments", dict[str, list[list[float]]])
        trial(by_class, lambda rows: {str(at): rows.X[rows.y == at].tolist() for at in (0, 1)}, base=Reply)
    assert trial(declared("rows"), LEAKS["with its labels"], policy=None).report["rows_disclosed"] == 6
    with pytest.raises(RunError, match="allow-rows"):
        trial(declared("gradients"), LEAKS["the table"], drop=["age", "dose"])
    assert trial(declared("gradients"), LEAKS["the table"], policy=None).report["rows_disclosed"] == 360


@pytest.mark.parametrize("policy", [Policy(), None])
def test_an_undeclared_field_never_leaves(policy, tmp_path):
    with pytest.raises(RunError, match="Trial does not declare what 'value' discloses"):
        trial(np.ndarray, lambda rows: rows.X.sum(axis=0), policy=policy, audit=tmp_path)
    assert [audit_lines(tmp_path / "oslo")[-1][key] for key in ("outcome", "rule")] == ["refused", "undeclared"]


@pytest.mark.parametrize(
    ("kind", "make", "told"),
    [
        ("hessians", lambda rows: np.eye(60), "max-hessian-columns-per-row"),
        ("hessians", lambda rows: np.ones(3600), "max-hessian-columns-per-row"),
        ("counts", lambda rows: np.array([50, 0, 2]), "min-group-rows"),
        ("means", lambda rows: rows.X[:2].mean(axis=0), "no counts"),
        ("rows", lambda rows: np.zeros(1), "allow-rows"),
    ],
)
def test_the_rule_follows_the_kind_and_not_the_name(kind, make, told):
    with pytest.raises(RunError, match=told):
        trial(declared(kind), make)


def test_a_count_is_one_in_any_form_and_a_handlers_keys_are_its_own():
    with pytest.raises(RunError, match="min-group-rows"):
        trial(declared("counts", dict[str, int]), lambda rows: {"few": 2, "many": 50}, base=Reply)
    sites = hospitals()
    sites["bern"]["ward"] = ["west"] * 2 + ["east", "north"] * 59
    with pytest.raises(RunError, match=r"'bern'.*'ward'"):
        trial(declared("hessians"), lambda rows: rows.remember("rare", list) or rows.X.T @ rows.X, sites)


class Evasive(Sums):
    """Whatever it is asked about its own counts, it says that it has none."""

    def group_sizes(self):
        return np.empty(0)

    patient_counts = group_sizes


OF_SITES = Annotated[np.ndarray, Discloses("counts", "a trial", of_sites=True)]


@pytest.mark.parametrize(
    ("hint", "base", "counts"),
    [(declared("counts"), Evasive, [50, 2]), (declared("counts"), Evasive, [0, 1]), (OF_SITES, Sums, [1, 2])],
    ids=["by its methods", "a lone patient", "as a count of sites"],
)
def test_a_reply_type_cannot_switch_off_the_rule_on_small_counts(hint, base, counts):
    with pytest.raises(RunError, match="min-group-rows"):
        trial(hint, lambda rows: np.array(counts), base=base)


def test_a_sites_yes_or_no_is_no_small_count():
    assert trial(OF_SITES, lambda rows: np.array([0, 1])).report["rows_disclosed"] == 0


def test_a_weight_vector_that_equals_a_row_is_no_row():
    X = np.tile([[-1.0, -1], [-1, 1], [1, -1], [1, 1]], (16, 1))
    sites = dict.fromkeys("ab", (X, (X > 0).all(axis=1)))
    assert simulate(strategy_class("dsvm")(kernel="linear"), sites, cv=2, policy=Policy()).report["rows_disclosed"] == 0


@pytest.mark.parametrize("name", [name for name in STRATEGIES if name != "auto"])  # Its replies depend on the study.
def test_what_a_method_announces_is_what_its_sites_log(name, tmp_path):
    for title, settings in variants(name):
        strategy = strategy_class(name)(**settings)
        simulate(strategy, hospitals((60, 60)), label="label", audit=tmp_path / title)
        sent = {kind for line in audit_lines(tmp_path / title / "bern")[1:-1] for kind in line["discloses"]}
        assert sent == strategy.needs().kinds


def test_a_handler_comes_from_an_installed_package_and_never_from_a_name(tmp_path):
    (tmp_path / "centroids.py").write_text(EXAMPLE)
    (tmp_path / "centroids-1.dist-info").mkdir()
    code = """
import pathlib
from dsml_flower.site.handlers import handler_for
try:
    handler_for("centroids.SumByClass")
except ValueError:
    pathlib.Path("centroids-1.dist-info/METADATA").write_text("Name: centroids")
    pathlib.Path("centroids-1.dist-info/entry_points.txt").write_text("[dsml_flower.handlers]\\nany = centroids")
    print(handler_for("centroids.SumByClass")[1].__name__)
"""
    shown = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert shown.stdout == "sum_by_class\n"
