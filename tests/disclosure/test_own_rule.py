"""A disclosure rule is added from outside the package, and binds the gate and `check` alike."""

import re
from functools import cache
from importlib.metadata import EntryPoint
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from kit.running import audit_lines, command

from dsml_flower.disclosure import added_rules
from dsml_flower.engines.local.permissions import Rehearsal
from dsml_flower.extending import SiteRule, add_rule


class NoDominantClass(SiteRule):
    name = "no-dominant-class"
    promise = "No site answers if over 90% of its patients are in one class."

    def measure(self, rows):
        outcome = rows.schema.outcome
        if not outcome.names:
            return np.zeros(0, int)
        classes = outcome.classes_of(rows.schema.encode_outcome(rows.training))
        return rows.training.patients_by(classes, len(outcome.names))

    def judge(self, evidence, policy):
        if evidence.max(initial=0) > 0.9 * evidence.sum():
            return self.refusal(policy, "over 90% of its patients are in one class.")
        return None


RULE = NoDominantClass()
STUDY = ("all.csv", "--site-column", "site", "--policy", "policy.toml", "--formula", "y ~ age")
POLICIES = {"own rules": "[policy]\n", "rules for the total": "[policy]\nmin-sites-in-total = 3\n"}
N_PATIENTS = 200


@pytest.fixture(autouse=True)
def empty_register(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(added_rules, "_RULES_BY_NAME", {})
    monkeypatch.setattr(added_rules, "_add_installed_rules", cache(added_rules._add_installed_rules.__wrapped__))
    monkeypatch.setattr(Rehearsal, "verdicts_by_strategy", lambda rehearsal, study: {})  # nine more rehearsals


def write_sites(cases_in_bern, policy="[policy]\n"):
    random = np.random.default_rng(0)
    tables = []
    for site, n_cases in {"bern": cases_in_bern, "leeds": 80, "oslo": 90}.items():
        age = random.normal(60, 10, N_PATIENTS).round(1)
        is_case = random.permutation(N_PATIENTS) < n_cases
        tables.append(pd.DataFrame({"site": site, "age": age, "y": is_case.astype(int)}))
    pd.concat(tables).to_csv("all.csv", index=False)
    Path("policy.toml").write_text(policy)


def verdict_of_check():
    return re.search(r"this study +(.*)", command("check", *STUDY).out)[1]


def install(monkeypatch, target):
    entry_point = EntryPoint("mine", target, added_rules.ENTRY_POINTS)
    monkeypatch.setattr(added_rules, "entry_points", lambda group: [entry_point] if group == entry_point.group else [])


@pytest.mark.parametrize("policy", POLICIES)
def test_the_gate_and_check_refuse_by_the_rules_name(policy):
    write_sites(cases_in_bern=19, policy=POLICIES[policy])
    assert command("fit", *STUDY).status == 0
    add_rule(RULE)

    fit = command("fit", *STUDY, "--audit", "logs")
    assert fit.status != 0
    assert "(no-dominant-class): over 90% of its patients" in " ".join(fit.err.split())
    refused = [line for line in audit_lines("logs/bern") if line["outcome"] == "refused"]
    assert [line["rule"] for line in refused] == ["no-dominant-class"]
    assert not any("hessians" in line.get("discloses", ()) for line in audit_lines("logs/bern"))
    assert all(line["outcome"] == "sent" for line in audit_lines("logs/leeds"))
    assert verdict_of_check().startswith("no (no-dominant-class)")


@pytest.mark.parametrize("policy", POLICIES)
def test_a_study_that_meets_the_rule_runs(policy):
    write_sites(cases_in_bern=20, policy=POLICIES[policy])
    add_rule(RULE)
    assert verdict_of_check().startswith("yes")
    assert command("fit", *STUDY).status == 0


def test_an_installed_rule_binds_without_a_call(monkeypatch):
    write_sites(cases_in_bern=19)
    install(monkeypatch, f"{__name__}:RULE")
    assert "no-dominant-class" in command("fit", *STUDY).err


def test_a_site_whose_rule_cannot_be_loaded_answers_nothing(monkeypatch):
    write_sites(cases_in_bern=80)
    install(monkeypatch, f"{__name__}:MISSPELLED")
    for _ in range(2):
        assert command("fit", *STUDY, "--audit", "logs").status != 0
    assert not any(line["discloses"] for line in audit_lines("logs/bern") if line["outcome"] == "sent")


def test_a_rule_is_an_instance_and_takes_no_other_rules_name():
    add_rule(RULE)
    add_rule(RULE)
    with pytest.raises(ValueError, match="already named"):
        add_rule(NoDominantClass())
    with pytest.raises(TypeError, match="instance"):
        add_rule(NoDominantClass)
