import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from kit.hospitals import patients
from kit.running import command

from dsml_flower import load_model


def fit(files, *more):
    assert command("fit", *files, "--label", "label", "--out", "out", *(more or ("--strategy", "newton"))).status == 0


def predicted(*arguments):
    shown = command("predict", "out/model.npz", "new.csv", *arguments)
    return pd.read_csv(io.StringIO(shown.out), dtype={"id": str}), shown.err


def test_predict_keeps_the_order_and_the_identifiers_and_ignores_other_columns(files):
    fit(files)
    new = patients(40, 9)
    messy = new.assign(id=[f"{n:03}" for n in range(40)], seen="2020-01-01").drop(columns="label").iloc[:, ::-1]
    messy.rename(columns=str.upper).to_csv("new.csv", index=False, sep=";", decimal=",")
    table, _ = predicted("--keep", "id")
    model = load_model("out/model.npz")
    assert list(table.columns) == ["id", "prediction", "p_no", "p_yes"] and table["id"][7] == "007"
    assert np.array_equal(table["prediction"], model.predict(new))
    np.testing.assert_allclose(table[["p_no", "p_yes"]], model.predict_proba(new))


def test_an_svm_gives_predictions_only(files):
    fit(files, "--C", "2")
    patients(40, 9).to_csv("new.csv", index=False)
    assert command("predict", "out/model.npz", "new.csv", "--out", "p.csv").status == 0
    assert pd.read_csv("p.csv").to_dict("list") == {"prediction": list(load_model("out/model.npz").predict("new.csv"))}


def test_unseen_categories_are_counted(files):
    fit(files)
    patients(10).assign(ward=["south"] * 3 + ["east"] * 7).to_csv("new.csv", index=False)
    table, err = predicted()
    assert len(table) == 10 and "3 cells of 'ward' held an unseen category" in err
    with pytest.warns(UserWarning, match="3 cells of 'ward'"):
        load_model("out").predict("new.csv")


def test_a_sites_baseline_can_be_chosen(files):
    fit(files, "--strategy", "newton", "--site-intercepts")
    patients(10).to_csv("new.csv", index=False)
    expected = load_model("out/model.npz").predict_proba("new.csv", site="oslo")[:, 1]
    np.testing.assert_allclose(predicted("--site", "oslo")[0]["p_yes"], expected)
    assert "--site" in predicted()[1]
    assert "'bern', 'leeds', 'oslo'" in command("predict", "out/model.npz", "new.csv", "--site", "pisa").err


def test_no_cell_is_a_formula_and_numbers_stay_numbers(files):
    for file in files:
        pd.read_csv(file).replace({"label": {"yes": "=1+1", "no": "-1"}}).to_csv(file, index=False)
    fit(files)
    names = ["@SUM(A1)", "+cmd", "-2+3", "-2.5", "-1e-3", "plain", "a,b"]
    patients(70).assign(**{"=id": names * 10}).to_csv("new.csv", index=False)
    rows = list(csv.reader(io.StringIO(command("predict", "out/model.npz", "new.csv", "--keep", "=id").out)))
    assert rows[0] == ["'=id", "prediction", "p_-1", "p_=1+1"]
    assert [row[0] for row in rows[1:8]] == ["'@SUM(A1)", "'+cmd", "'-2+3", "-2.5", "-1e-3", "plain", "a,b"]
    assert {row[1] for row in rows[1:]} == {"'=1+1", "-1"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("out/model.npz short.csv", "the model needs 'dose'"),
        ("out/model.npz bern.csv --keep id", "--keep"),
        ("out/model.npz bern.csv --out bern.csv", "overwrite"),
        ("out bern.csv --out out/model.npz", "overwrite"),
        ("out bern.csv --encoding zz=cp1252", "no site"),
        ("bern.csv bern.csv", "not a dsml-flower model"),
        ("gone.npz bern.csv", "No such file"),
    ],
)
def test_bad_input_is_named(files, arguments, message):
    fit(files)
    patients().drop(columns="dose").to_csv("short.csv", index=False)
    earlier = Path("bern.csv").read_text()
    shown = command("predict", *arguments.split())
    assert shown.status == 2 and message in shown.err and Path("bern.csv").read_text() == earlier
