"""What Flower packs of the app that `new` wrote. Flower 1.26 pays no heed to `fab-include`."""

import io
import zipfile

import pytest
from flwr.cli.build import build_fab_from_disk
from kit.running import command

from dsml_flower.engines.supernodes.scaffold import without_bystanders

APP = {"pyproject.toml", "study.toml", "study_server.py", "study_client.py"}


def packed(folder):
    return set(zipfile.ZipFile(io.BytesIO(build_fab_from_disk(folder))).namelist()) - {".info/CONTENT"}


@pytest.fixture
def app(tmp_path):
    folder = tmp_path / "heart-study"
    assert command("new", folder).status == 0
    for name in ("site.toml", "notes.md", "rows.json", "export.py", ".hidden.toml", "old/study.toml"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("")
    return folder


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_flwr_packs_nothing_that_lies_beside_the_app(app):
    assert packed(app) == APP


def test_nor_does_run_where_gitignore_lets_everything_through(app, tmp_path):
    (app / ".gitignore").write_text("results/\n")
    assert packed(without_bystanders(app, tmp_path / "scratch")) == APP


def test_a_file_that_the_coordinator_lists_goes_too(app, tmp_path):
    project = app / "pyproject.toml"
    project.write_text(project.read_text().replace('"/study.toml",', '"/study.toml", "/export.py",'))
    assert packed(without_bystanders(app, tmp_path / "scratch")) == {*APP, "export.py"}
