"""Labels whose numbers may be amounts or classes, and saved studies of them."""

import json
import shlex
import zlib

import numpy as np
import pandas as pd
import pytest
from kit.hospitals import write_sites
from kit.paths import KIT_POLICY
from kit.running import command

from dsml_flower import FederatedClassifier, InputError, simulate
from dsml_flower.strategies import OneShotSGD
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.reading import read_table
from dsml_flower.tables.typing.measurements import is_in_doubt, is_measurement

ROWS = 600


def counted(values):
    return pd.Series(values).astype(str).value_counts().to_dict()


def table(values):
    return pd.DataFrame({"x": np.random.default_rng(1).normal(size=len(values)).round(2), "y": values})


def files_of(folder, values):
    rows = table(values)
    return write_sites(folder, {"bern": rows[::3], "leeds": rows[1::3], "oslo": rows[2::3]})


def visits():
    return np.minimum(np.random.default_rng(0).geometric(0.25, ROWS) - 1, 14)


def ages():
    return np.random.default_rng(0).integers(40, 65, ROWS)


def report_in(folder):
    return json.loads((folder / "report.json").read_text())


@pytest.mark.parametrize(
    ("draw", "for_a_classifier", "in_a_formula"),
    [
        (lambda random: random.poisson(9, 72), True, True),
        (lambda random: random.geometric(0.3, 900) - 1, True, True),
        (lambda random: random.normal(50, 60, 900).clip(0, 100).astype(int), True, True),
        (lambda random: random.integers(5, 21, 900), True, True),
        (lambda random: random.integers(0, 15, 900) / 2, True, True),
        (lambda random: [*(random.geometric(0.2, 900) - 1).clip(0, 15), ">15"], True, True),
        (lambda random: random.binomial(10, 0.5, 5000), False, True),
        (lambda random: random.choice(26, 5000, p=np.tile([1, 2], 13) / 39), False, True),
        (lambda random: random.integers(10, size=1800), False, False),
        (lambda random: random.integers(1, 27, 2000), False, False),
        (lambda random: np.repeat(np.arange(40), 10), False, False),
        (lambda random: random.geometric(0.7, 5000).clip(1, 7), False, False),
        (lambda random: [f"{code:02}" for code in random.geometric(0.2, 900)], False, False),
    ],
)
def test_many_numbers_are_in_doubt_unless_they_number_even_classes(draw, for_a_classifier, in_a_formula):
    counts = counted(draw(np.random.default_rng(0)))
    assert (is_in_doubt("y", counts, False), is_in_doubt("y", counts, True)) == (for_a_classifier, in_a_formula)


def test_names_of_kinds_are_codes_and_names_of_their_amounts_are_not():
    by_frequency = {str(code): 200 // code for code in range(1, 31)}
    for name in ("species", "tumourType", "age_group", "cause_of_death", "cluster_no", "Serotype"):
        assert not is_measurement(name, by_frequency) and not is_in_doubt(name, by_frequency, True)
    for name in ("n_species", "number_of_species", "group_size", "species_count", "class_size", "because"):
        assert is_measurement(name, by_frequency) or is_in_doubt(name, by_frequency, False)


@pytest.mark.parametrize("flags", ["--label y", "--formula y~x", "--label y --masked --cv 3"])
def test_a_count_stops_the_fit_and_names_each_meaning(tmp_path, flags):
    shown = command("fit", *files_of(tmp_path, visits()), *flags.split(), "--out", tmp_path / "out")
    assert shown.status == 2 and not (tmp_path / "out").exists()
    assert all(flag in shown.err for flag in ("--family gaussian", "--family poisson", "--categorical y"))


def test_a_count_stops_the_fit_though_a_policy_hides_its_tail(tmp_path):
    files = files_of(tmp_path, np.random.default_rng(0).poisson(2.5, ROWS))
    policy = KIT_POLICY
    shown = command("fit", *files, "--formula", "y ~ x", "--policy", policy, "--masked", "--out", tmp_path / "out")
    assert shown.status == 2 and "different values or more" in shown.err


def test_the_few_common_values_of_a_long_scale_are_in_doubt_where_others_are_withheld():
    common = {"0": 190, "52": 5, "100": 170}
    assert is_in_doubt("y", common, False, withheld=True) and not is_in_doubt("y", common, False)
    assert not is_in_doubt("y", {"0": 190, "1": 50, "99": 7}, False, withheld=True)


def test_check_agrees_with_fit_and_each_flag_settles_it(tmp_path):
    files = files_of(tmp_path, visits())
    assert command("check", *files, "--label", "y").status == 2
    for flags in ("--family poisson", "--categorical y --strategy one-shot-sgd", "--positive 0 --strategy newton"):
        assert command("fit", *files, "--label", "y", *flags.split(), "--out", tmp_path / "out").status == 0


def test_even_classes_need_no_flag_however_unlike_the_sites_are():
    letters = table(np.tile(np.arange(1, 27), 30))
    assert len(simulate(OneShotSGD(), letters, label="y", sites=3, skew=0.1).report["classes"]) == 26


def test_a_scikit_learn_classifier_takes_any_label_for_classes():
    rows = table(visits())
    assert len(FederatedClassifier(OneShotSGD(), sites=2).fit(rows[["x"]], rows["y"]).classes_) == 15


def test_compare_reads_a_label_as_fit_does(tmp_path):
    in_doubt = command("compare", *files_of(tmp_path, visits()), "--label", "y")
    assert in_doubt.status == 2 and "--family poisson" in in_doubt.err
    measured = command("compare", *files_of(tmp_path, ages()), "--label", "y", "--strategy", "newton")
    assert measured.status == 0 and "By RMSE" in measured.out and "taken for a measurement" in measured.out


@pytest.mark.parametrize(("cell", "value"), [("<0.5", 0.25), ("<1", 0.5), ("> 90", 90)])
def test_a_bound_among_a_labels_numbers_is_named_at_once_and_the_advice_works(tmp_path, cell, value):
    amounts = np.random.default_rng(0).lognormal(1, 1, ROWS).round(1)
    files = files_of(tmp_path, [cell] * 6 + list(map(str, amounts[6:])))
    shown = command("fit", *files, "--label", "y", "--out", tmp_path)
    advice = f"--recode 'y:{cell}={value}'"
    assert shown.status == 2 and advice in shown.err and "256" not in shown.err
    assert (
        command("fit", *files, "--label", "y", *shlex.split(advice), "--strategy", "newton", "--out", tmp_path).status
        == 0
    )
    amounts[:6] = value
    slope, intercept = np.polyfit(table(amounts)["x"], amounts, 1)
    assert [row["estimate"] for row in report_in(tmp_path)["coefficients"]] == pytest.approx([intercept, slope])


@pytest.mark.parametrize(
    ("rows", "private"),
    [
        (table(ages()), "600"),
        (table([f"g{code}" for code in range(ROWS)]), "600"),
        (table([0, 1] * 10).assign(x=["<7.5", *map(str, range(19))]), "7.5"),
    ],
)
def test_cells_and_a_sites_own_figures_stay_with_the_owner(rows, private):
    with pytest.raises(InputError) as refusal:
        read_table(rows, ColumnOptions(label="y"))
    assert private in str(refusal.value) and private not in refusal.value.public


def saved_by_a_run(folder, values, strategy):
    files = json.dumps(list(map(str, files_of(folder, values))))
    settings = f"format-version = 1\nfiles = {files}\nlabel = 'y'\nstrategy = '{strategy}'\nC = 1.0\n"
    signature = f"# Written by a run ({zlib.crc32(settings.encode()):08x}). Repeat it: dsml-flower fit --study FILE\n"
    (folder / "study.toml").write_text(signature + settings)
    return folder / "study.toml"


@pytest.mark.parametrize(("values", "strategy"), [(ages(), "newton"), (visits(), "ensemble-svm")])
def test_a_saved_study_of_classes_never_runs_another_model(tmp_path, values, strategy):
    study = saved_by_a_run(tmp_path, values, strategy)
    assert command("fit", "--study", study, "--out", tmp_path / "out").status == 0
    report = report_in(tmp_path / "out")
    assert (report["strategy"], len(report["classes"])) == (strategy, len(set(values)))
    with_other_rows = command("fit", "--study", study, "--where", "x > -9", "--out", tmp_path / "out")
    study.write_text(study.read_text() + "seed = 1\n")
    for shown in (with_other_rows, command("fit", "--study", study, "--out", tmp_path / "out")):
        assert shown.status == 2 and "--categorical" in shown.err


def test_the_advice_after_a_gaussian_fit_works_on_its_saved_study(tmp_path):
    shown = command("fit", *files_of(tmp_path, ages()), "--label", "y", "--strategy", "newton", "--out", tmp_path)
    assert "'y' was taken for a measurement" in shown.out + shown.err
    again = ("fit", "--study", tmp_path / "study.toml", "--categorical", "y", "--out", tmp_path / "classes")
    assert command(*again).status == 0 and len(report_in(tmp_path / "classes")["classes"]) == 25
    assert "--family binomial" in command(*again, "--family", "gaussian").err
