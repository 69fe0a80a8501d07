"""What a private study tells its analyst and a site's operator."""

import re

import pytest
from kit.private_method import as_files, wards
from kit.running import command

pytestmark = pytest.mark.slow
STUDY = ("--formula", "died ~ age", "--bounds", "age=20:90", "--epsilon", 1)


@pytest.fixture
def fit(tmp_path):
    """Return a function that fits a private regression at three sites, each with a budget."""
    files = as_files(wards((300, 131, 3)), tmp_path)
    policy = tmp_path / "policy.toml"
    policy.write_text("format-version = 1\n[policy]\nmin-sites-in-total = 3\nmax-epsilon = 3\n")
    return lambda *flags: command("fit", *files, *STUDY, *flags, "--policy", policy, "--out", tmp_path / "results")


def test_the_title_names_the_cases_and_a_forgotten_budget_is_told(fit, tmp_path):
    shown = fit("--positive", "no")
    assert "Odds of 'no' against the rest in 'died'" in shown.out
    assert "without --audit a simulation keeps no ledger" in shown.err
    assert "spends its epsilon again" in (tmp_path / "results" / "report.html").read_text()


def test_the_audit_leads_to_a_site_and_lists_its_peers_once(fit, tmp_path):
    logs = tmp_path / "logs"
    shown = fit("--positive", "yes", "--negative", "no", "--audit", logs)
    assert "Odds of 'yes' against 'no' in 'died'" in shown.out
    assert "keeps no ledger" not in shown.err
    assert f"such as {logs / 'bern'}" in command("audit", logs).err
    assert command("audit", logs / "bern", "--out", tmp_path / "left.html").status == 0
    assert (tmp_path / "left.html").read_text().count("Masked among") == 1


def test_the_forecast_shows_what_the_noise_adds_to_a_rare_level():
    levels = ("--levels", "died=0,1", "--levels", "stage=1,2,3")
    shown = command("check", "--formula", "died ~ stage", *levels, "--epsilon", 0.5, "--rows", 4000)
    even, rare = map(float, re.findall(r"^stage=3 .* (\S+)$", shown.out, re.MULTILINE))
    assert rare > 1.2 * even
