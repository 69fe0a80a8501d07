"""Whole studies against a budget: rehearsed with --audit, checked, and in a consortium."""

import json
import os

import pytest
from kit.consortium import Members, done
from kit.ledgers import write_site
from kit.private_method import FLAGS, as_files, wards
from kit.running import audit_lines, command

FORMULA = ("--formula", "died ~ age + ward")
PRIVATE = (*FORMULA, *FLAGS)


@pytest.fixture
def rehearse(tmp_path):
    """Return a function that runs a command on three simulated sites, under a policy."""
    files = as_files(wards((900, 431, 3)), tmp_path)

    def run(policy, name, *flags):
        (tmp_path / "policy.toml").write_text(f"format-version = 1\n[policy]\nmin-sites-in-total = 3\n{policy}\n")
        out = () if name == "check" else ("--out", tmp_path / "results")
        return command(name, *files, *flags, "--policy", tmp_path / "policy.toml", "--audit", tmp_path / "logs", *out)

    return run


def coefficients_in(folder):
    return json.loads((folder / "results" / "report.json").read_text())["coefficients"]


@pytest.mark.slow
def test_a_rehearsal_keeps_each_sites_budget(rehearse, tmp_path):
    policy = "max-epsilon = 1.2"
    assert rehearse(policy, "fit", *PRIVATE).status == 0
    first = coefficients_in(tmp_path)
    assert rehearse(policy, "fit", *PRIVATE).status == 0
    assert coefficients_in(tmp_path) == first
    for name in ("fit", "check"):
        shown = rehearse(policy, name, "--formula", "died ~ age * ward", *FLAGS)
        assert (
            shown.status and "max-epsilon = 1.2" in shown.out + shown.err and "--epsilon 0.6" in shown.out + shown.err
        )
    for site in ("bern", "oslo"):
        shown = done("audit", tmp_path / "logs" / site)
        assert "epsilon 1 at delta 1e-06, in 1 private study" in shown and "unfinished" not in shown
        assert "sums that fit a model, with noise" in shown and "rough size" not in shown


@pytest.mark.parametrize("study", [("fit", *FORMULA), ("describe",)])
def test_a_site_that_requires_noise_tells_an_exact_study_nothing(rehearse, tmp_path, study):
    shown = rehearse("require-noise = true", *study)
    assert shown.status and "require-noise = true" in shown.err and "Add --epsilon" in shown.err
    assert {line["outcome"] for line in audit_lines(tmp_path / "logs" / "bern")} == {"refused"}


def test_check_says_what_the_budget_does_not_cover(tmp_path):
    site_file = write_site(tmp_path / "bern", "max-epsilon = 3") / "site.toml"
    shown = done("check", site_file)
    assert "has spent nothing of its epsilon of 3" in shown and "also answers exact studies" in shown
    write_site(tmp_path / "bern", "max-epsilon = 3\nrequire-noise = true")
    assert "exact studies" not in done("check", site_file)
    assert {path.name for path in site_file.parent.iterdir()} == {"site.toml", "data.csv"}


@pytest.mark.slow
def test_a_yes_pays_for_one_run_of_one_private_study(tmp_path):
    with Members(tmp_path, wards((900, 431, 3))) as members:
        members.edit("bern", "# max-epsilon = 3", "max-epsilon = 3")
        assert "still waiting for approval" in members.fit(*PRIVATE).err
        (request,) = members.status("bern")["pending"]
        cost = request["in_brief"]["Privacy cost"]
        assert "from 0 to 1 of its lifelong 3" in cost and "74 times in 100" in cost and request["can_serve"]
        assert not (tmp_path / "bern" / "budget.sqlite").exists()  # The rehearsal spent nothing.
        members.approve()
        reports = []
        for _ in range(2):
            assert members.fit(*PRIVATE).status == 0
            reports.append(members.report()["coefficients"])
        assert reports[0] == reports[1]

        os.utime(members.files["leeds"], (1, 1))
        assert f"site approve FOLDER {request['id']}" in members.fit(*PRIVATE).err
        for name in members.files:
            done("site", "approve", tmp_path / name, request["id"])
        assert members.fit(*PRIVATE).status == 0
        assert "epsilon 1.46 of 3 at delta 1e-06, in 2 private studies" in done("site", "status", tmp_path / "bern")

        for other in (FORMULA, (*PRIVATE, "--epsilon", 0.5), ("--formula", "died ~ age * ward", *FLAGS)):
            assert "still waiting for approval" in members.fit(*other).err
        assert "NO NOISE" in members.status("bern")["pending"][0]["in_brief"]["Privacy cost"]
        members.edit("bern", "# require-noise", "require-noise")
        assert "Add --epsilon" in members.fit("--formula", "died ~ age").err
