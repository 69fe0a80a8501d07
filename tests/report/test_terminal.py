"""Control codes in names and cells are spelled out on a terminal, and kept in a file or a pipe."""

import os
import sys

import numpy as np
import pandas as pd
import pytest
from kit.common import command

from dsml_flower import simulate
from dsml_flower.cli import main
from dsml_flower.strategies import Regression

CODES = {"\x1b", "\x07", "\x9b", "\u202e"}
KEPT = "\x1b[2J\u202e1"


@pytest.fixture
def arguments(tmp_path):
    random = np.random.default_rng(0)
    labels = random.choice(["no\x1b]0;title\x07", "yes\x9b5m"], 80)
    frame = pd.DataFrame({"x\x1b[31m": random.normal(size=80), "y": labels})
    simulate(Regression(), frame, sites=2, label="y").model.save(tmp_path / "model.npz")
    pd.DataFrame({"x\x1b[31m": [None], "id\x07": [KEPT]}).to_csv(tmp_path / "new.csv", index=False)
    return ["predict", str(tmp_path / "model.npz"), str(tmp_path / "new.csv"), "--keep", "id\x07", "--scores"]


@pytest.mark.parametrize("named", [False, True])
def test_a_terminal_gets_no_control_code(arguments, named, monkeypatch):
    screen, device = os.openpty()
    with open(device, "w") as terminal, open(screen, "rb", buffering=0) as shown, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", terminal)
        patch.setattr(sys, "stderr", terminal)
        with pytest.raises(SystemExit, match="0"):
            main([*arguments, "--out", os.ttyname(device)] if named else arguments)
        print("end", file=terminal, flush=True)
        text = ""
        while not text.rstrip().endswith("end"):
            text += shown.read(4096).decode()
    assert CODES.isdisjoint(text)
    assert all(words in text for words in (r"id\x07", r"\x1b[2J\u202e1", r"p_yes\x9b5m", r"'x\x1b[31m'"))


def test_a_file_and_a_pipe_get_the_cells_whole(arguments, tmp_path):
    piped = command(*arguments)
    assert command(*arguments, "--out", tmp_path / "out.csv").status == 0
    assert KEPT in piped.out and piped.out == (tmp_path / "out.csv").read_text()
    assert CODES.isdisjoint(piped.err)


def test_an_export_names_its_inputs_without_control_codes(arguments, tmp_path):
    pytest.importorskip("onnx")
    shown = command("export", arguments[1], "--out", tmp_path / "m.onnx")
    assert r"'x\x1b[31m'" in shown.out and CODES.isdisjoint(shown.out + shown.err)
