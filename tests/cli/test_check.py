import re
from pathlib import Path

import pandas as pd
from kit.hospitals import patients
from kit.running import command

SITE = 'name = "bern"\nout = "kept"\n[data]\nfile = "bern.csv"\n'


def test_check_shows_how_a_file_was_understood(files):
    table, shown = pd.read_csv("bern.csv"), command("check", *files, "--label", "label")
    assert shown.status == 0 and "120 rows, 3 columns" in shown.out and "comma-separated" in shown.out
    assert f"'yes': {(table['label'] == 'yes').sum()}" in shown.out
    assert re.search(rf"dose +number +{table['dose'].isna().sum()} ", shown.out)
    assert re.search(r"ward +category +0 +'east', 'north', 'west'", shown.out)
    assert sorted(path.name for path in Path().iterdir()) == files


def test_every_problem_is_shown_at_once(files):
    patients().assign(dose=["<5", *range(119)], seen="2020-01-02").to_csv("bern.csv", index=False)
    patients().assign(ward=3, age=lambda table: table["age"] * 12, extra=1.5).to_csv("leeds.csv", index=False)
    shown = command("check", *files, "gone.csv", "--label", "label")
    problems = [line for line in shown.out.splitlines() if line.startswith("Problem")]
    assert shown.status == 2 and "5 problems" in shown.err and "Is the unit different" in shown.out
    for words in ("'<5'", "holds dates", "gone.csv", "'extra' is at site 'leeds'", "'ward' is numeric at site 'leeds'"):
        assert sum(words in problem for problem in problems) == 1


def test_it_needs_no_label(files):
    shown = command("check", *files)
    assert shown.status == 0 and "No --label" in shown.out


def test_an_operator_checks_alone_against_a_study(files):
    Path("study.toml").write_text("label = 'label'\nfiles = ['elsewhere.csv']\nmissing = ['ward=west']\n")
    patients().query("label == 'yes'").to_csv("bern.csv", index=False)
    shown = command("check", "bern.csv", "--study", "study.toml")
    assert shown.status == 0 and "'east', 'north'" in shown.out and "'west'" not in shown.out


def test_a_site_file_says_what_its_policy_allows(files):
    Path("site.toml").write_text(SITE + "[policy]\nmax-hessian-columns-per-row = 0.04\n")
    shown = command("check", "site.toml", "--label", "label")
    assert shown.status == 0
    for row in (r"dsvm +no \(allow-rows", "dsvm --row-free +yes", r"newton +no \(max-hessian", "landmark-svm +yes"):
        assert re.search(row, shown.out)
    for study, status in (("", 2), ("row-free = true", 0), ("row-free = true\ncv = 20", 2)):
        Path("study.toml").write_text(f"label = 'label'\nstrategy = 'dsvm'\n{study}")
        assert command("check", "site.toml", "--study", "study.toml").status == status


def test_a_mistake_in_a_site_file_is_named(files):
    for text, message in (
        (SITE + "[policy]\nallow-rows = 'no'", "policy.allow-rows"),
        ("name = 'x'", "'out' is missing"),
    ):
        Path("site.toml").write_text(text)
        shown = command("check", "site.toml")
        assert shown.status == 2 and message in shown.out


def test_an_operator_is_told_of_columns_that_single_out_a_row(files):
    Path("site.toml").write_text(SITE)
    assert "Warning" not in command("check", "site.toml", "--label", "label").out
    patients().assign(flag=[1, *[0] * 119], ward=["south", *["east"] * 119]).to_csv("bern.csv", index=False)
    shown = command("check", "site.toml", "--label", "label").out
    assert re.search(r"For .*newton: .*'ward'.*'flag'", shown)
    assert re.search(r"newton +no \(min-group-rows = 5\)", shown) and re.search(r"one-shot-sgd +yes", shown)


def test_an_operator_learns_of_slips_before_the_run(files):
    Path("study.toml").write_text("label = 'label'\nexpected-sites = ['berne', 'oslo']")
    Path("latin.csv").write_bytes("größe,label\n1,a\n".encode("cp1252"))
    for text, message in (
        (SITE, "expects 'berne', 'oslo', not 'bern'"),
        (SITE + "allow-rows = true", "Put it under the line [policy]"),
        (SITE + "jobs = 2", "Put it above the first [table]"),
        (SITE.replace("bern.csv", "latin.csv"), "is a key under [data]"),
    ):
        Path("site.toml").write_text(text)
        shown = command("check", "site.toml", "--study", "study.toml")
        assert shown.status == 2 and message in shown.out
