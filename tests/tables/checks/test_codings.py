"""Sites that code one thing in different ways, and the settings that mend it."""

import numpy as np
import pandas as pd
import pytest
from kit.hospitals import write_sites
from kit.running import command
from kit.values import assert_pooled, cohort, cohorts, fit, warned

from dsml_flower import InputError, load_model, run_study
from dsml_flower.clients import Policy, client_app
from dsml_flower.engines.grid.internals import task_identity
from dsml_flower.engines.local.embedded import EmbeddedGrid
from dsml_flower.strategies import NewtonLogistic

RIGHT = cohorts()
MENDS = ["b:event:1=0,2=1", "b:sex:2=0"]


def miscoded(*columns):
    other = {"event": RIGHT["b"]["event"] + 1, "sex": RIGHT["b"]["sex"].replace(0, 2)}
    return RIGHT | {"b": RIGHT["b"].assign(**{name: other[name] for name in columns})}


@pytest.mark.parametrize("policy", [None, Policy()])
@pytest.mark.parametrize(
    ("column", "settings"),
    [("event", {"positive": ["1"]}), ("event", {}), ("sex", {}), ("sex", {"categorical": ["sex"]})],
)
def test_codes_that_overlap_in_part_are_said(column, settings, policy):
    assert f'recode=["b:{column}:' in warned(fit(miscoded(column), NewtonLogistic(C=1), policy=policy, **settings))


def test_the_controls_are_named_and_others_can_be_left_out():
    sites = RIGHT | {"b": pd.concat([RIGHT["b"], cohort(5, 20).assign(event=9)])}
    run = fit(sites, positive=["1"])
    assert run.report["sites"][1]["controls"] == {"0": int(sum(RIGHT["b"]["event"] == 0)), "9": 20}
    assert "'9' (20 rows)" in str(run) and "unknown outcome" in warned(run)
    run = fit(sites, positive=["1"], negative=["0"], strict=True)
    assert [site["unlisted_rows"] for site in run.report["sites"]] == [0, 20]
    assert_pooled(run, RIGHT)


def test_recodes_give_the_pooled_estimates_and_stay_in_the_model(tmp_path):
    sites = miscoded("event", "sex")
    run = fit(sites, recode=MENDS, strict=True, cv=2)
    assert_pooled(run, RIGHT)
    run.save(tmp_path)
    model = load_model(tmp_path)
    np.testing.assert_array_equal(model.scores(sites["b"], site="b"), model.scores(RIGHT["b"], site="a"))
    with pytest.warns(UserWarning) as said:
        model.scores(sites["b"])
    assert "recodes of 'b' were not applied" in str([str(warning.message) for warning in said])


def test_recodes_follow_a_site_column():
    rows = pd.concat(miscoded("event", "sex"), names=["centre", None]).reset_index(level=0)
    assert_pooled(fit(rows, site_column="centre", recode=MENDS, strict=True), RIGHT)


def test_a_sites_own_recodes_stay_in_its_own_model(tmp_path):
    sites = miscoded("event", "sex")
    write_sites(tmp_path, sites)
    for site, own in (("a", []), ("b", [mend.removeprefix("b:") for mend in MENDS])):
        text = f'name = "{site}"\nout = "{site}"\n[data]\nfile = "{site}.csv"\nrecode = {own}\n'
        (tmp_path / f"{site}.toml").write_text(text)
    with task_identity():
        grid = EmbeddedGrid(client_app, [{"site-config": str(tmp_path / f"{site}.toml")} for site in sites])
        run = run_study(grid, NewtonLogistic(), label="event", expected_sites=2, strict=True)
    assert_pooled(run, RIGHT)
    np.testing.assert_array_equal(load_model(tmp_path / "b").scores(sites["b"]), run.model.scores(RIGHT["b"]))


@pytest.mark.parametrize(
    ("recode", "told"),
    [
        (["sex=1"], "COL:OLD=NEW"),
        (["c:sex:2=0"], "no site"),
        (["sex:2=0", "sex:2=1"], "two meanings"),
        (["sx:2=0"], "sx"),
    ],
)
def test_a_bad_recode_is_refused(recode, told):
    with pytest.raises(InputError, match=told):
        fit(RIGHT, recode=recode)


@pytest.mark.parametrize(
    ("codes", "flag", "levels"),
    [
        ((["038", "041", "250"], ["38", "41", "250"]), "merge-levels", 3),
        ((["250.1", "250.10", "401"],) * 2, "distinct-levels", 3),
    ],
)
def test_codes_that_differ_in_zeros_are_said(codes, flag, levels, tmp_path):
    sites = {site: rows.assign(dx=np.resize(own, 150)) for (site, rows), own in zip(RIGHT.items(), codes, strict=True)}
    files = write_sites(tmp_path, sites)
    assert f"--{flag}" in command("check", *files, "--label", "event", "--categorical", "dx").out
    run = fit(files, categorical=["dx"], strict=True, **{flag.replace("-", "_"): ["dx"]})
    assert sum(term["term"].startswith("dx") for term in run.report["coefficients"]) == levels - 1


def test_a_test_file_has_its_own_codes():
    test = miscoded("event", "sex")["b"]
    sites, mends = RIGHT | {"b": cohort(3)}, [mend.replace("b:", "test:") for mend in MENDS]
    assert fit(sites, test=test, recode=mends, strict=True).report["test"] == fit(sites, test=RIGHT["b"]).report["test"]
    assert "matched no cell" in warned(fit(sites, test=RIGHT["b"], recode=["test:sex:2=0"]))
    run = fit(sites, test=test)
    assert run.report["test"]["baseline_accuracy"] == np.mean(test["event"] == 1) and "test:COL" in warned(run)


def test_a_misspelt_site_does_not_lose_its_recodes_in_silence():
    model = fit({"leeds": RIGHT["a"], "bern": RIGHT["b"]}, recode=["bern:sex:0=1,1=0"]).model
    with pytest.warns(UserWarning, match="none for 'berne'. Did you mean 'bern'"):
        model.predict(RIGHT["b"], site="berne")
