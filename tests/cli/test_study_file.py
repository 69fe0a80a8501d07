import shutil
import tomllib
from pathlib import Path

import pytest
from kit.running import command


def test_the_written_study_repeats_the_run_from_anywhere(files, tmp_path, monkeypatch):
    flags = "--label label --strategy newton --C 2 --reference ward=west --missing dose=0 --cv 3 --seed 4 --out out"
    assert command("fit", "b=bern.csv", *files[1:], *flags.split()).status == 0
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    assert command("fit", "--study", "../out/study.toml", "--out", "again").status == 0
    assert Path("again/model.npz").read_bytes() == Path("../out/model.npz").read_bytes()
    first, second = (tomllib.loads(Path(folder, "study.toml").read_text()) for folder in ("../out", "again"))
    assert first | {"out": ""} == second | {"out": ""} and first["format-version"] == 1 and first["rounds"] > 1


def test_flags_override_the_file(files):
    Path("s.toml").write_text(
        f"files = {files}\nlabel = 'label'\nstrategy = 'dsvm'\nC = 5\nrow-free = true\ncv = 3\nout = 'out'\n"
    )
    assert command("fit", "--study", "s.toml", "--C", "7", "--no-row-free", "--holdout", "0.3").status == 0
    used = tomllib.loads(Path("out/study.toml").read_text())
    assert (used["C"], used["row-free"], used["holdout"], "cv" in used) == (7, False, 0.3, False)


def test_another_strategy_does_not_inherit_the_first_ones_defaults(files):
    command("fit", *files, "--label", "label", "--strategy", "cascade-svm", "--out", "out")
    assert command("fit", "--study", "out/study.toml", "--strategy", "newton").status == 0
    used = tomllib.loads(Path("out/study.toml").read_text())
    assert "C" not in used and used["rounds"] > 10


def test_a_file_as_people_write_it_is_understood_and_kept(files):
    written = "\r\n".join(
        [
            "\ufeff# ours",
            f"files = {files}",
            "label = 'label'",
            "drop = 'ward'",
            "missing = [-999]",
            "strategy = 'dsvm'",
            "row_free = true",
        ]
    )
    Path("study.toml").write_bytes(written.encode())
    assert command("fit", "--study", "study.toml", "--out", ".").status == 0
    assert Path("study.previous.toml").read_bytes() == written.encode()
    assert tomllib.loads(Path("study.toml").read_text())["missing"] == ["-999"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lable = 'x'", "'lable' is not a setting. Did you mean 'label'?"),
        ("c = 10", "Did you mean 'C'?"),
        ("learning_rat = 1", "Did you mean 'learning-rate'?"),
        ("epochs = 'many'", "'epochs' is wrong"),
        ("row-free = 'false'", "'row-free' is wrong"),
        ("gamma = [[1]]", "'gamma' is wrong"),
        ("cv = 1", "--cv takes"),
        ("format-version = 2\nnovelty = 1", "Upgrade"),
        ("label = label", "not valid TOML"),
    ],
)
def test_a_mistake_names_the_file_and_the_key(files, text, message):
    Path("s.toml").write_text(text)
    shown = command("fit", *files, "--study", "s.toml", "--out", "out")
    assert shown.status == 2 and "s.toml" in shown.err and message in shown.err


def test_a_copied_or_edited_study_overwrites_nothing_else(files):
    command("fit", *files, "--label", "label", "--strategy", "landmark-svm", "--out", "first")
    before = {path: path.read_bytes() for path in Path("first").iterdir()}
    study = shutil.copytree("first", "second") / Path("study.toml")
    assert command("fit", "--study", study, "--C", "5").status == 0 and not Path("second/study.previous.toml").exists()
    study.write_text(edited := study.read_text() + "# my note\n")
    command("fit", "--study", study)
    assert Path("second/study.previous.toml").read_text() == edited
    assert command("compare", "--study", "first/study.toml", "--strategy", "newton").status == 0
    assert {path: path.read_bytes() for path in Path("first").iterdir()} == before
