import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from kit.hospitals import patients
from kit.running import command
from sklearn.datasets import load_digits

from dsml_flower import InputError, load_model
from dsml_flower.cli.training import digits

FIT = ("--label", "label", "--out", "out")
ONE_SVM = (*FIT, "--strategy", "landmark-svm")  # It is far quicker than the default, which fits a dozen models.
DSVM = ("--strategy", "dsvm")


def report():
    return json.loads(Path("out/report.json").read_text())


def in_a_process(*arguments, before=""):
    code = f"{before}\nfrom dsml_flower.cli import main\nmain()"
    return subprocess.Popen(
        [sys.executable, "-c", code, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def test_help_imports_nothing_heavy():
    heavy = "{'numba', 'sklearn', 'flwr', 'pandas', 'numpy', 'pydantic'}"
    watch = f"import atexit, sys; atexit.register(lambda: print('heavy:', {heavy} & set(sys.modules)))"
    out, _ = in_a_process("fit", "--help", before=watch).communicate()
    assert "--learning-rate" in out and "heavy: set()" in out


@pytest.mark.slow
def test_flowers_lines_appear_only_when_asked_for(files):
    quiet, verbose = (
        in_a_process("fit", *files, *FIT, "--strategy", "one-shot-sgd", *more).communicate()[1]
        for more in ([], ["--verbose"])
    )
    assert "INFO" not in quiet and "INFO" in verbose


def test_fit_shows_what_a_person_wants_to_know(files):
    patients(100, 9).to_csv("test.csv", index=False)
    shown = command("fit", *files, *FIT, *DSVM, "--C", "2", "--test", "test.csv")
    found = report()
    assert shown.status == 0 and found["settings"]["C"] == 2
    assert f"{100 * found['accuracy_matrix'][0][1]:.2f}%" in shown.out and "votes for" in shown.out
    assert f"The winner is the model of site '{found['winner']}'" in shown.out
    assert f"Test accuracy: {100 * found['test']['accuracy']:.2f}%" in shown.out
    assert f"{found['rows_disclosed']} training rows left" in shown.out and "4 trips" in shown.out
    assert sorted(path.name for path in Path("out").iterdir()) == [
        "model.npz",
        "report.html",
        "report.json",
        "study.toml",
    ]


def test_the_order_of_the_files_changes_no_byte_of_the_model(files):
    models = []
    for order in (files, files[::-1]):
        command("fit", *order, *FIT, "--strategy", "one-shot-sgd")
        models.append(Path("out/model.npz").read_bytes())
    assert models[0] == models[1]


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("bern.csv gone.csv", 2, ["'gone'", "gone.csv"]),
        ("bern.csv leeds.csv --label labl", 2, ["'bern'", "'labl'", "Did you mean 'label'"]),
        ("bern.csv empty.csv", 2, ["'empty'", "no rows"]),
        ("bern.csv bern=leeds.csv", 2, ["Two sites", "'bern'", "NAME=FILE"]),
        ("a=yes.csv b=yes.csv", 2, ["fewer than two classes", "--label"]),
        ("bern.csv --strategy dsvm", 2, ["at least two sites", "'bern'", "--sites"]),
        ("bern.csv infinite.csv", 2, ["'infinite'", "'age'", "line 4", "--missing"]),
        (
            "bern.csv leeds.csv --strategy one-shot-sgd --learning-rate 1e9",
            1,
            ["'bern'", "diverged", "--learning-rate"],
        ),
        ("bern.csv leeds.csv --strategy dsmv", 2, ["Did you mean 'dsvm'"]),
        ("bern.csv leeds.csv --C 0", 2, ["C must be"]),
        ("bern.csv leeds.csv --C nan", 2, ["C must be"]),
        ("bern.csv leeds.csv --strategy dsvm --kernel poly --degree 500 --gamma 50", 1, ["'bern'", "overflows"]),
        ("bern.csv leeds.csv --kernel poly --degree 500 --gamma 50", 2, ["overflows", "--gamma"]),
        ("bern.csv leeds.csv --row-free", 2, ["--row-free", "--strategy dsvm"]),
        ("bern.csv leeds.csv --no-row-free", 2, ["--strategy dsvm"]),
        ("bern.csv leeds.csv --score-sites 1", 2, ["--score-sites", "--strategy dsvm"]),
        ("bern.csv leeds.csv --kernel sigmoid", 2, ["positive definite", "--strategy dsvm"]),
        ("bern.csv leeds.csv --holdout 20", 2, ["between 0 and 1"]),
        ("bern.csv leeds.csv --sites 2", 2, ["split one file"]),
        ("bern.csv --sites 500", 2, ["--sites must be between"]),
        ("bern.csv --skew 0.1", 2, ["--skew needs --sites"]),
        ("bern.csv --site-column centre", 2, ["'centre'", "--site-column"]),
        ("bern.csv leeds.csv --test gone.csv", 2, ["test file", "gone.csv"]),
        ("bern.csv leeds.csv --encoding leds=cp1252", 2, ["Did you mean 'leeds'"]),
        ("bern.csv leeds.csv --drop wrd", 2, ["'wrd'", "Did you mean 'ward'"]),
        ("bern.csv leeds.csv --min-sites 3", 2, ["--min-sites"]),
        ("bern.csv leeds.csv --device tpu", 2, ["cuda"]),
        ("bern.csv leeds.csv --out bern.csv/out", 2, ["Cannot write"]),
    ],
)
def test_bad_input_gets_one_message_and_loses_nothing(files, arguments, status, words):
    table = patients()
    table[:0].to_csv("empty.csv", index=False)
    table.query("label == 'yes'").to_csv("yes.csv", index=False)
    table.assign(age=np.where(table.index == 2, np.inf, table["age"])).to_csv("infinite.csv", index=False)
    Path("out").mkdir()
    Path("out/model.npz").write_text("earlier")
    shown = command("fit", *FIT, *arguments.split())
    assert shown.status == status and shown.err.count("Error:") == 1 and not shown.out
    assert [word for word in words if word not in shown.err] == []
    assert [path.read_text() for path in Path("out").iterdir()] == ["earlier"]


def test_a_file_that_cannot_be_replaced_leaves_all_the_others(files):
    command("fit", *files, *ONE_SVM)
    earlier = Path("out/model.npz").read_bytes()
    Path("out/report.html").unlink()
    Path("out/report.html").mkdir()
    assert command("fit", *files, *ONE_SVM, "--C", "5").status == 2
    assert Path("out/model.npz").read_bytes() == earlier and len(list(Path("out").iterdir())) == 4


def test_each_site_can_have_its_own_format(files):
    command("fit", *files, *FIT, *DSVM)
    expected = report()["accuracy_matrix"]
    table = pd.read_csv("bern.csv")
    table.assign(note="é").to_csv("bern.csv", sep=";", decimal=",", encoding="cp1252", index=False)
    with pd.ExcelWriter("leeds.xlsx") as book:
        pd.DataFrame({"about": ["an export"]}).to_excel(book, sheet_name="cover")
        pd.read_csv("leeds.csv").to_excel(book, sheet_name="rows", index=False)
    flags = ("--encoding", "bern=cp1252", "--sheet", "leeds=rows", "--drop", "note")
    assert command("fit", "bern.csv", "leeds.xlsx", "oslo.csv", *FIT, *DSVM, *flags).status == 0
    assert report()["accuracy_matrix"] == expected


def test_rows_without_a_label_are_counted(files):
    table = pd.read_csv("bern.csv")
    table.assign(label=table["label"].where(table.index >= 7)).to_csv("bern.csv", index=False)
    assert "left out 7 rows without a label" in command("fit", *files, *ONE_SVM, "--verbose").out
    assert "left out 7 rows without a label" in command("fit", "bern.csv", "--sites", "2", *ONE_SVM, "--verbose").out


def test_names_stay_text_in_the_terminal(files):
    for file in files:
        table = pd.read_csv(file).rename(columns={"age": "[/b]\x1b[2J"})
        table.replace({"label": {"yes": "[red]\x07"}}).to_csv(file, index=False)
    for strategy in ("dsvm", "newton"):
        shown = command("fit", "[bold]\x1b[31m:smile:=bern.csv", "leeds.csv", *FIT, "--strategy", strategy, "--verbose")
        assert r"[bold]\x1b[31m:smile:" in shown.out and not {"\x1b", "\x07"} & set(shown.out + shown.err)
    assert r"[/b]\x1b[2J" in shown.out


def test_a_flag_of_another_strategy_is_not_ignored_silently(files):
    assert "--epochs had no effect" in command("fit", *files, *FIT, "--epochs", "5").out


def test_a_policy_can_be_rehearsed(files):
    Path("site.toml").write_text('name = "x"\n[data]\nfile = "elsewhere.csv"\n[policy]\nmin-rows = 100\n')
    shown = command("fit", *files, *FIT, *DSVM, "--row-free", "--policy", "site.toml")
    assert shown.status == 1 and "site 'leeds'" in shown.err and "min-rows = 100" in shown.err
    assert command("fit", *files, *FIT, *DSVM, "--row-free", "--policy", "site.toml", "--min-sites", "2").status == 0
    assert report()["absent"][0]["name"] == "leeds"
    Path("site.toml").write_text("[policy]\nallow-row = true\n")
    assert "Did you mean 'allow-rows'" in command("fit", *files, *FIT, "--policy", "site.toml").err


def test_the_demo_runs_both_methods():
    shown = command("demo")
    scores = [
        float(line.split()[2].rstrip("%.")) for line in shown.out.splitlines() if line.startswith("Test accuracy")
    ]
    assert shown.status == 0 and len(scores) == 2 and min(scores) > 90


@pytest.mark.slow
def test_ctrl_c_stops_a_long_fit_and_writes_nothing(files):
    random = np.random.default_rng(0)
    pd.DataFrame(random.normal(size=(200_000, 8))).add_prefix("x").assign(
        label=random.integers(2, size=200_000)
    ).to_parquet("noise.parquet")
    process = in_a_process("fit", "noise.parquet", "--sites", "2", "--C", "100", *FIT, *DSVM, "--verbose")
    try:
        next(line for line in process.stderr if "Trip 2" in line)
        time.sleep(3)
        process.send_signal(signal.SIGINT)
        _, err = process.communicate(timeout=30)
    finally:
        process.kill()
    assert process.returncode == 1 and "Traceback" not in err and not Path("out").exists()


@pytest.mark.parametrize("header", ["label,age,dose,ward", "age,dose,ward,label", "age;label;dose;ward\n;;;"])
def test_a_file_with_only_a_header_is_an_empty_site(files, header):
    Path("empty.csv").write_text(header + "\n")
    shown = command("fit", "empty.csv", *files, *ONE_SVM)
    assert shown.status == 2 and "'empty'" in shown.err and "no rows" in shown.err
    command("fit", *files, *ONE_SVM)
    assert command("predict", "out", "empty.csv").out == "prediction\n"


@pytest.mark.parametrize(
    "more", [["~$lock.xlsx"], ["a=" + "x" * 300], ["--out", "x" * 300], ["--timeout", "1e300"], ["--drop", "label"]]
)
def test_odd_paths_and_values_get_a_message(files, more):
    assert command("fit", *files, *FIT, *more).status == 2


def test_doubts_about_the_data_are_warnings(files):
    table = pd.read_csv("bern.csv")
    table.loc[0, "label"] = "yse"
    table.assign(age=table["age"] * 12).to_csv("bern.csv", index=False)
    command("fit", *files, *FIT, "--strategy", "one-shot-sgd")
    unit, slip = report()["warnings"]
    assert "Is the unit different" in unit and "'yse'" in slip


def test_a_test_file_in_another_coding_is_not_scored_in_silence(files):
    patients(classes=("N", "Y")).to_csv("test.csv", index=False)
    assert "none of its labels" in command("fit", *files, *ONE_SVM, "--test", "test.csv").err
    assert "--positive matches none" in command("fit", *files, *ONE_SVM, "--test", "test.csv", "--positive", "yes").out


def test_a_site_column_gives_test_rows_their_own_baseline_and_refuses_two_spellings(files):
    def table(seed):
        frame = patients(400, seed).assign(centre=["bern", "oslo"] * 200)
        return frame[(frame["centre"] == "bern") | (frame["label"] == "yes") | (frame.index < 40)]

    table(0).to_csv("all.csv", index=False)
    table(1).to_csv("test.csv", index=False)
    flags = ("all.csv", *FIT, "--site-column", "centre", "--strategy", "newton", "--site-intercepts")
    command("fit", *flags, "--test", "test.csv")
    model = load_model("out")
    right = sum((model.predict(rows, site=site) == rows["label"]).sum() for site, rows in table(1).groupby("centre"))
    assert report()["test"]["accuracy"] == right / len(table(1))
    assert (model.scores(table(1), site=" OSLO") == model.scores(table(1), site="oslo")).all()
    with pytest.raises(InputError, match="no baseline for site 'Pisa'"):
        model.predict(table(1), site="Pisa")
    pd.concat([table(0), table(1).assign(centre="Oslo")]).to_csv("all.csv", index=False)
    assert "--merge-levels" in command("fit", *flags).err
    assert command("fit", *flags, "--merge-levels", "centre").status == 0 and len(report()["sites"]) == 2


def test_the_demos_digits_are_scikit_learns():
    assert all(map(np.array_equal, digits(), load_digits(return_X_y=True)))
