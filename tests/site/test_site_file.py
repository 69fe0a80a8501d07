"""What a site's own settings promise, whatever a study asks."""

import numpy as np
import pandas as pd
import pytest
from kit.hospitals import hospitals, patients, write_sites
from kit.running import audit_lines, command

from dsml_flower import InputError, RunError, load_model, run_study
from dsml_flower.clients import client_app
from dsml_flower.engines.grid.internals import task_identity
from dsml_flower.engines.local.embedded import EmbeddedGrid
from dsml_flower.strategies import DSVM, NewtonLogistic, OneShotSGD


@pytest.fixture
def study(tmp_path):
    """Runs a study on site.toml files. `bern` holds further lines for that site's."""

    def run(sites, strategy, bern="", **settings):
        files = [file.with_suffix(".toml") for file in write_sites(tmp_path, sites)]
        for file in files:
            more = bern if file.stem == "bern" else ""
            file.write_text(f'name = "{file.stem}"\nout = "{file.stem}"\n[data]\nfile = "{file.stem}.csv"\n{more}')
        with task_identity():
            grid = EmbeddedGrid(client_app, [{"site-config": str(file)} for file in files])
            return run_study(grid, strategy, **{"label": "label", "expected_sites": len(files), **settings})

    return run


def test_a_label_that_equals_a_cell_makes_no_header_of_its_row(study):
    table = pd.DataFrame({"ward": "east", "illness": "flu", "town": "Thun", "label": ["no", "yes"] * 20})
    table.loc[3] = ["isolation", "leprosy", "Spiez", "dead"]
    with pytest.raises(InputError, match="no column 'dead'") as failure:
        study({"bern": table}, OneShotSGD(), '[policy]\nallowed-columns = ["ward", "label"]', label="dead")
    assert "leprosy" not in str(failure.value)


@pytest.mark.parametrize("slip", ['drop = ["wrad"]', 'missing = ["wrad=east"]'])
def test_a_misspelt_column_stops_the_site(study, slip, tmp_path):
    with pytest.raises(InputError, match=r"'bern': its site\.toml names a column that its file lacks"):
        study(hospitals(), OneShotSGD(), slip)
    shown = command("check", tmp_path / "bern.toml", "--label", "label")
    assert shown.status == 2 and "Did you mean 'ward'" in shown.out


def test_a_barred_column_is_refused_before_its_cells_are_looked_at(study):
    sites = {"bern": patients().assign(load=["<5", *range(119)])}
    with pytest.raises(RunError, match=r"allowed-columns.*'load'") as refusal:
        study(sites, OneShotSGD(), '[policy]\nallowed-columns = ["age", "dose", "ward", "label"]')
    assert "line" not in str(refusal.value)


@pytest.mark.parametrize("settings", [{}, {"not_missing": "-9"}])
def test_a_sites_missing_codes_hold_in_training_and_in_its_copy_of_the_model(study, settings, tmp_path):
    sites = hospitals()
    clean = study(sites, NewtonLogistic()).model.scores(sites["bern"])
    study(sites | {"bern": sites["bern"].fillna(-9)}, NewtonLogistic(), 'missing = ["dose=-9"]', **settings)
    np.testing.assert_allclose(load_model(tmp_path / "bern" / "model.npz").scores(tmp_path / "bern.csv"), clean)


def test_no_row_leaves_a_consenting_site_in_a_study_that_the_others_refuse(study, tmp_path):
    with pytest.raises(RunError, match=r"'leeds', 'oslo'.*allow-rows"):
        study(hospitals(), DSVM(), "[policy]\nallow-rows = true")
    (line,) = audit_lines(tmp_path / "bern")
    assert (line["type"], line["rows_disclosed"]) == ("study.Describe", 0)
