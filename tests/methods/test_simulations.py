"""Each command, on a small stand-in for the public tables."""

import json
from xml.etree import ElementTree

import pytest
from kit.methods import frame_of
from sklearn.datasets import make_blobs


@pytest.fixture
def folders(tmp_path):
    table = frame_of(*make_blobs(400, 4, centers=3, center_box=(0, 100), cluster_std=12, random_state=0))
    (tmp_path / "pendigits").mkdir()
    table[:300].to_csv(tmp_path / "pendigits" / "train.csv", index=False)
    table[300:].to_csv(tmp_path / "pendigits" / "test.csv", index=False)
    return ["--data-dir", str(tmp_path), "--out", str(tmp_path / "out")]


def first_number(path, *start):
    line = next(line for line in path.read_text().splitlines() if line.startswith(f"| {' | '.join(start)} |"))
    return float(line.split("|")[len(start) + 1].split()[0])


def words_of(path):
    return " ".join(ElementTree.parse(path).getroot().itertext())


def test_post(folders, tmp_path):
    import post

    post.main([*folders, "--seeds", "1"])
    assert first_number(tmp_path / "out" / "post.md", "mean") > 0.9
    assert "parallel, AUC" in words_of(tmp_path / "out" / "post-roc.svg")


def test_paper(folders, tmp_path):
    import paper

    paper.main([*folders, "--only", "pendigits", "pendigits-unscaled"])
    scores = [first_number(tmp_path / "out" / "paper.md", run, "DSVM") for run in ("pendigits", "pendigits-unscaled")]
    assert scores[1] + 20 < scores[0]


@pytest.mark.slow
def test_skew_goes_on_from_its_kept_runs(folders, tmp_path):
    import skew

    arguments, out = [*folders, "--tables", "pendigits", "--skews", "0.1"], tmp_path / "out"
    skew.main([*arguments, "--seeds", "1"])
    assert first_number(out / "skew.md", "landmark-svm") >= first_number(out / "skew.md", "pooled SVC") - 3
    assert all(name in words_of(out / "skew.svg") for name in skew.STRATEGIES)
    before = json.loads((out / "skew.json").read_text())
    skew.main([*arguments, "--seeds", "2", "--strategies", "dsvm"])
    after = json.loads((out / "skew.json").read_text())
    assert after.items() >= before.items()
    assert len(after) == len(before) + 2
