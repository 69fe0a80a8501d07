from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from kit.running import command

from dsml_flower.cli.out_folder import folder_for

FIT = ("--label", "label", "--strategy", "one-shot-sgd")


def test_each_run_gets_a_new_folder_and_names_it(files):
    Path("results-2").write_text("somebody's notes")
    Path("results-3").symlink_to("nowhere")
    assert command("fit", *files, *FIT).out.endswith(" in results\n")
    first = {path: path.read_bytes() for path in Path("results").iterdir()}
    assert command("describe", *files).out.endswith(" in results-4\n")
    assert command("evaluate", "results/model.npz", *files).out.endswith(" in results-5\n")
    assert Path("results-4/table1.csv").exists() and Path("results-5/validation.csv").exists()
    assert {path: path.read_bytes() for path in Path("results").iterdir()} == first
    assert Path("results-2").read_text() == "somebody's notes"


def test_a_run_that_is_refused_or_cannot_save_leaves_no_folder(files):
    assert command("fit", *files, "--label", "nothing").status == 2
    with pytest.raises(KeyboardInterrupt), folder_for(None):
        raise KeyboardInterrupt
    assert sorted(path.name for path in Path().iterdir()) == files


def test_runs_that_end_at_once_share_no_folder(files):
    def claim(_):
        with folder_for(None) as folder:
            return folder

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(claim, range(40)))) == 40
