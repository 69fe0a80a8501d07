"""A test of proportional hazards and a log-rank test, as a consortium's sites approve and receive them."""

import json

import pytest
from kit.consortium import Members
from kit.follow_ups import follow_ups
from kit.regression import sites_of
from kit.running import command


@pytest.mark.slow
def test_one_approval_covers_each_test_and_every_site_gets_it(tmp_path):
    rows = follow_ups((200, 80, 120))[["site", "days", "status", "age", "sex"]]
    study = ("--formula", "status ~ age + sex", "--time", "days", "--competing", 2)
    with Members(tmp_path, sites_of(rows)) as members:
        fitted = members.approved_fit(*study, "--family", "cox")
        flags = ("describe", "--consortium", members.folder, *study, "--by", "sex", "--wait", 0, "--out", tmp_path)
        command(*flags)
        members.approve()
        assert "Log-rank test" in command(*flags).out
    described = json.loads((tmp_path / "report.json").read_text())
    at_a_site = [json.loads(path.read_text()) for path in (tmp_path / "b" / "studies").glob("*/report.json")]
    for key, report in (("proportional_hazards", fitted), ("log_rank", described)):
        assert report[key] in [each.get(key) for each in at_a_site]
