"""`check` runs the gate, so the two agree."""

import logging
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from kit.hospitals import patients
from kit.running import command

from dsml_flower.engines.local import rehearsal
from dsml_flower.engines.local.check import check_files
from dsml_flower.engines.local.permissions import Rehearsal
from dsml_flower.study.settings import Study

TOTAL_RULES = "[policy]\nmin-sites-in-total = 3\n"
INTERACTION = ("--formula", "y ~ age + sex*arm")


@pytest.fixture(autouse=True)
def only_this_study(tmp_path, monkeypatch):
    """The list of strategies takes nine more rehearsals, and has its tests in tests/cli."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Rehearsal, "verdicts_by_strategy", lambda rehearsal, study: {})


def write_site(name, frame, policy=""):
    frame.to_csv(f"{name}.csv", index=False)
    Path(f"{name}.toml").write_text(f'name = "{name}"\nout = "{name}"\n[data]\nfile = "{name}.csv"\n{policy}')
    return f"{name}.toml"


def trial(seed, men_in_arm_b, rows=120):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"age": random.normal(60, 10, rows).round(1), "sex": np.resize(["f", "m"], rows)})
    frame["arm"] = np.where(frame["sex"] == "f", random.choice(["a", "b"], rows), "a")
    frame.loc[frame.index[frame["sex"] == "m"][:men_in_arm_b], "arm"] = "b"
    return frame.assign(y=np.resize([0, 0, 1, 1], rows))


def answer_in(shown):
    return re.search(r"this study +(yes|no|depends)", shown.out)[1]


def test_one_site_says_no_plain_yes_where_only_the_total_can_decide():
    shown = command("check", write_site("bern", trial(0, 2), TOTAL_RULES), *INTERACTION)
    assert (shown.status, answer_in(shown)) == (0, "depends")
    assert "depends on the other sites (min-group-rows = 5)" in shown.out and "'sex:arm'" in shown.out
    assert "No problem found" not in shown.out


@pytest.mark.parametrize(
    ("men_in_arm_b", "policy", "answer"),
    [
        (20, TOTAL_RULES, "yes"),
        (20, "", "yes"),
        (2, "", "no"),
        (20, TOTAL_RULES + 'allowed-columns = ["y", "age", "sex"]', "no"),
    ],
)
def test_one_site_answers_where_its_own_rows_decide(men_in_arm_b, policy, answer):
    shown = command("check", write_site("bern", trial(0, men_in_arm_b), policy), *INTERACTION)
    assert (answer_in(shown), shown.status) == (answer, 2 if answer == "no" else 0)
    assert sorted(path.name for path in Path().iterdir()) == ["bern.csv", "bern.toml"]


@pytest.mark.parametrize(("elsewhere", "answer"), [(0, "no"), (20, "yes")])
def test_with_all_site_files_the_total_decides(elsewhere, answer):
    cells = {"bern": 2, "leeds": elsewhere, "oslo": 0}
    files = [write_site(name, trial(seed, cells[name]), TOTAL_RULES) for seed, name in enumerate(cells)]
    assert answer_in(command("check", *files, *INTERACTION)) == answer


@pytest.mark.parametrize(("old_elsewhere", "answer"), [(0, "no"), (30, "yes")])
def test_it_reads_the_memory_of_earlier_studies_and_adds_nothing(old_elsewhere, answer):
    tables = {name: trial(seed, 20) for seed, name in enumerate(("bern", "leeds", "oslo"))}
    tables["bern"].loc[0, "age"] = 97
    tables["leeds"].loc[: old_elsewhere - 1, "age"] = 97
    pd.concat(tables, names=["site"]).reset_index("site").to_csv("all.csv", index=False)
    Path("policy.toml").write_text(TOTAL_RULES)
    study = ("all.csv", "--site-column", "site", "--policy", "policy.toml", "--audit", "logs", "--formula", "y ~ age")
    assert command("fit", *study).status == 0

    def kept():
        return {path: path.read_bytes() for path in Path("logs").rglob("*") if path.is_file()}

    before = kept()
    assert answer_in(command("check", *study, "--where", "age < 97")) == answer
    assert kept() == before
    assert (command("fit", *study, "--where", "age < 97").status == 0) == (answer == "yes")


def test_a_large_table_is_not_trained_on(monkeypatch, caplog):
    monkeypatch.setattr(rehearsal, "MANY_PATIENTS", 100)
    types = []
    monkeypatch.setattr(rehearsal._Watch, "answered", _noting(rehearsal._Watch.answered, types))
    study = Study(files=(write_site("bern", patients(), TOTAL_RULES),), label="label")
    with caplog.at_level(logging.INFO):
        for method in ({"strategy": "landmark-svm"}, {"strategy": "newton"}, {"strategy": "dsvm", "row_free": True}):
            found = check_files(study.having(**method), with_study=True, each_strategy=False)
            assert found.verdict.answer == "yes"
    assert not [name for name in types if name in ("landmark.HingeGradient", "svm.FitSVM", "study.Deliver")]
    assert any(name.startswith("newton.") for name in types) and not caplog.records


@pytest.mark.parametrize("policy", [TOTAL_RULES, ""])
def test_a_rule_that_rides_with_an_svms_first_trip_still_speaks(monkeypatch, policy):
    monkeypatch.setattr(rehearsal, "MANY_PATIENTS", 100)
    tables = {name: trial(seed, 20) for seed, name in enumerate(("bern", "leeds", "oslo"))}
    tables["bern"].loc[0, "age"] = 97
    files = [write_site(name, table, policy) for name, table in tables.items()]
    shown = command("check", *files, "--formula", "y ~ age", "--strategy", "landmark-svm", "--recode", "age:97=1e6")
    assert re.search(r"this study +no \(max-leverage", shown.out)


def _noting(answered, types):
    def noted(watch, site, names, withheld):
        types.extend(names)
        answered(watch, site, names, withheld)

    return noted


def random_table(random):
    """Small sites, rare levels, a far value and gaps, so that every rule has its turn."""
    sizes = random.choice([4, 12, 40, 90], size=random.integers(3, 5), p=[0.05, 0.1, 0.4, 0.45])
    rows = sizes.sum()
    rare_share = random.choice([0.01, 0.05, 0.3])
    frame = pd.DataFrame(
        {
            "site": np.repeat(list("abcd")[: len(sizes)], sizes),
            "age": random.normal(60, 10, rows).round(1),
            "lab": random.lognormal(0, random.choice([0.3, 3]), rows).round(3),
            "sex": random.choice(["f", "m"], rows),
            "arm": np.where(random.random(rows) < rare_share, "b", "a"),
            "y": (random.random(rows) < random.choice([0.05, 0.4, 0.5])).astype(int),
            "days": random.integers(1, 900, rows),
        }
    )
    frame.loc[random.random(rows) < random.choice([0, 0.02]), "age"] = np.nan
    return frame


def random_policy(random):
    return (
        f"[policy]\nmin-sites-in-total = {random.choice([1, 2, 3, 3])}\nmin-rows = {random.choice([5, 10, 30])}\n"
        f"min-group-rows = {random.choice([2, 5, 8])}\nmax-hessian-columns-per-row = {random.choice([0.05, 0.33, 1])}\n"
    )


def random_study(random, with_svms):
    terms = random.choice(["age + sex", "age + sex*arm", "lab + arm", "spline(age, 3) + sex", "age*sex + lab"])
    models = [
        ["fit", "--formula", f"y ~ {terms}"],
        ["fit", "--formula", f"y ~ {terms}", random.choice(["--by-site", "--site-intercepts", "--unadjusted"])],
        ["fit", "--formula", f"days ~ {terms}", "--family", "gaussian", "--se", "robust"],
        ["fit", "--formula", f"y ~ {terms}", "--family", "cox", "--time", "days"],
        ["fit", "--formula", f"y ~ {terms}", "--cv", random.choice(["3", "sites"])],
        ["describe", "--formula", "~ age + sex + lab", "--by", random.choice(["arm", "y"])],
    ]
    if with_svms:
        strategy = random.choice(["landmark-svm", "one-shot-sgd", "dsvm", "ensemble-svm --row-free"]).split()
        models += [["fit", "--formula", f"y ~ {terms}", "--strategy", *strategy, *cv] for cv in ([], ["--cv", "3"])]
    study = models[random.integers(len(models))]
    return study + [[], [], ["--masked"], ["--where", "age > 65"]][random.integers(4)]


def agreement_in(seeds, with_svms):
    """Whether each study went through, once `check` is found to have said so."""
    outcomes = []
    verdicts_alone = []
    for seed in seeds:
        random = np.random.default_rng(seed)
        frame, policy = random_table(random), random_policy(random)
        name, *study = random_study(random, with_svms)
        frame.to_csv("all.csv", index=False)
        Path("policy.toml").write_text(policy)
        flags = ("all.csv", "--site-column", "site", "--policy", "policy.toml", *study)
        real, checked = command(name, *flags, "--out", f"results-{seed}"), command("check", *flags)
        assert (checked.status == 0) == (real.status == 0), (seed, real.err, checked.out)
        outcomes.append(real.status == 0)

        own_rows = frame[frame["site"] == "a"].drop(columns="site")
        alone = command("check", write_site("a", own_rows, policy), *study)
        verdict = re.search(r"this study +(yes|no \()", alone.out)
        verdicts_alone.append(verdict and verdict[1])
        if verdicts_alone[-1] == "no (":
            assert real.status != 0, (seed, alone.out)
        if verdicts_alone[-1] == "yes":
            assert not re.search(r"At .*'a'.*its policy refuses", real.err), (seed, real.err)
    assert {"yes", "no ("} <= set(verdicts_alone)
    return outcomes


def test_check_and_the_gate_agree():
    assert set(agreement_in(range(8), with_svms=False)) == {True, False}


@pytest.mark.slow
def test_check_and_the_gate_agree_on_many_studies():
    outcomes = agreement_in(range(100, 250), with_svms=True)
    assert 30 < sum(outcomes) < 120
