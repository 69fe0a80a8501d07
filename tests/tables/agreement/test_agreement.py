import numpy as np
import pandas as pd
import pytest
from kit.tables import agreement, read

from dsml_flower.support.errors import InputError
from dsml_flower.support.serialisation.json import from_json, to_json
from dsml_flower.support.setting_names import spelled
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Table

pytestmark = pytest.mark.usefixtures("as_on_the_command_line")


def site(outcome=("no", "yes"), rows=60, **columns):
    return pd.DataFrame({name: np.resize(cells, rows) for name, cells in {**columns, "outcome": outcome}.items()})


def assert_one_names(messages, *parts):
    assert len(messages) == 1
    assert [part for part in parts if part not in spelled(messages[0].text)] == []


def test_columns_match_by_name_and_levels_are_the_union():
    sites = {"leeds": site(x=[1, 3], ward=["b", "c"]), "bern": site(["yes", "maybe"], WARD=["a", "b"], X=[5, 7])}
    result = agreement(sites)
    ward, x = result.schema.design.features
    assert (ward.levels, x.mean, result.schema.outcome.names) == (("a", "b", "c"), 4, ("maybe", "no", "yes"))
    assert result.class_counts["leeds"] == {"maybe": 0, "no": 30, "yes": 30}
    assert result.schema == agreement(dict(reversed(sites.items()))).schema
    np.testing.assert_allclose(result.schema.design.encode(read(sites["leeds"]))[0][0], [0, 1, 0, -3 / 5**0.5])


def test_merging_is_stable_near_1e9():
    random = np.random.default_rng(0)
    parts = [1e9 + random.normal(shift, 1, rows) for shift, rows in ((0, 5000), (0.5, 70), (-1, 900))]
    (x,) = agreement({str(at): site(rows=len(part), x=part) for at, part in enumerate(parts)}).schema.design.features
    pooled = np.concatenate(parts) - 1e9
    assert x.mean - 1e9 == pytest.approx(pooled.mean(), abs=3e-7)
    assert x.scale == pytest.approx(pooled.std(), rel=1e-7)


def test_the_variance_is_that_of_the_pooled_matrix():
    sites = {"a": site(x=[1, np.nan, 4], c=["u", "v", ""], k=[0.1]), "b": site(x=[2, 9], c=["u", "w"], k=[0.1])}
    schema = agreement(sites).schema
    matrix = np.vstack([schema.design.encode(read(frame))[0] for frame in sites.values()])
    assert schema.design.variance == pytest.approx(matrix.var())
    assert not matrix[:, 4].any()  # the constant column


def test_every_disagreement_is_named_at_once():
    result = agreement({"leeds": site(sex=[0, 1], bmi=[20, 30]), "bern": site(sex=["m", "f"])})
    assert_one_names(result.problems[:1], "'bmi'", "not at site 'bern'", "'leeds'", "--drop")
    assert_one_names(result.problems[1:], "'sex'", "numeric at site 'leeds'", "text at site 'bern'")
    with pytest.raises(InputError, match=r"bmi.*\n.*sex"):
        result.settled()


@pytest.mark.parametrize(("one", "other"), [("Male", "male"), (">50K", ">50K.")])
def test_spellings_that_differ_between_sites_are_merged(one, other):
    sites = {"leeds": site(x=[one, "z"]), "bern": site(x=[other, "z"])}
    result = agreement(sites)
    assert_one_names(result.notes, "'x'", f"'{one}' at site 'leeds'", f"'{other}' at site 'bern'", "merged")
    np.testing.assert_array_equal(*(result.schema.design.encode(read(frame))[0] for frame in sites.values()))
    assert agreement(sites, distinct_levels=("x",)).schema.design.width == 3


def test_spellings_that_differ_within_a_site_need_a_decision():
    sites = {"leeds": site(["a", "A", "b"], x=[1, 2])}
    assert_one_names(agreement(sites).problems, "'outcome'", "'leeds'", "--merge-levels", "--distinct-levels")
    assert agreement(sites, merge_levels=("outcome",)).class_counts == {"leeds": {"A": 40, "b": 20}}
    assert agreement(sites, distinct_levels=("outcome",)).schema.outcome.names == ("A", "a", "b")


def test_sites_with_their_own_coding_are_noted():
    notes = agreement({"leeds": site(sex=["M", "F"]), "bern": site(sex=["male", "female"])}).warnings
    assert_one_names(notes, "'sex'", "'leeds'", "'bern'", "'male'", "'M'")
    assert_one_names(agreement({"leeds": site([0, 1], x=[1, 2]), "bern": site(x=[1, 2])}).warnings, "'outcome'")


@pytest.mark.parametrize(("cells", "row"), [([1, 3], [0]), (["u", "v"], [0, 0, 1])])
def test_a_column_wholly_missing_at_a_site(cells, row):
    sites = {"leeds": site(x=cells), "bern": site(x=[np.nan])}
    result = agreement(sites)
    assert_one_names(result.notes, "'x'", "wholly missing at site 'bern'")
    assert result.schema.design.encode(read(sites["bern"]))[0].tolist() == [row] * 60


@pytest.mark.parametrize(
    ("mean", "spread", "convert", "warned"),
    [
        (170, 0.06, lambda cm: cm / 100, True),
        (75, 0.18, lambda kg: kg * 2.2, True),
        (37, 0.02, lambda celsius: celsius * 1.8 + 32, True),
        (120, 0.5, lambda glucose: glucose / 18, True),
        (1, 0.9, lambda creatinine: creatinine * 88.4, True),
        (45, 0.25, lambda age: age + 25, False),
        (5, 1.0, lambda crp: crp * 3, False),
    ],
)
def test_another_unit_is_a_warning(mean, spread, convert, warned):
    first, second = mean * np.random.default_rng(0).lognormal(0, spread, (2, 200))
    result = agreement({"leeds": site(rows=200, x=first), "bern": site(rows=200, x=convert(second))})
    assert result.schema is not None
    assert [all(part in note.text for part in ("'x'", "'leeds'", "'bern'", "unit")) for note in result.warnings] == [
        True
    ] * warned


def test_positive_makes_two_classes():
    frame = site([0, 1, 2], x=[1, 2])
    schema = agreement({"a": frame}, positive=("1.0", "2")).schema
    assert (schema.outcome.names, schema.encode_outcome(read(frame))[:3].tolist()) == (("0", "1"), [0, 1, 1])
    assert agreement({"a": site(x=[1, 2])}, positive=("no",)).schema.outcome.names == ("yes", "no")
    assert_one_names(agreement({"a": frame}, positive=("1", "7")).problems, "--positive", "'7'")


def test_one_class_and_unknown_columns_are_refused():
    assert_one_names(agreement({"a": site(["yes"], x=[1, 2])}).problems, "fewer than two classes")
    assert_one_names(agreement({"a": site(weight=[1, 2])}, drop=("wieght",)).problems, "'wieght'", "'weight'")


def test_arrays_take_their_names_from_frames():
    frame = site(z=[1.0, 2.0], a=[5.0, 9.0])
    arrays = frame[["z", "a"]].to_numpy(), frame["outcome"]
    schema = agreement({"frame": frame, "arrays": arrays}).schema
    np.testing.assert_array_equal(schema.design.encode(read(arrays))[0], schema.design.encode(read(frame))[0])
    with pytest.raises(InputError, match="'arrays'"):
        agreement({"frame": frame, "arrays": (arrays[0][:, :1], arrays[1])})


def test_schemas_and_tables_survive_storage():
    frame = site(x=[1.5, np.nan, 1e9], c=["ü", "", "v"])
    schema, table = agreement({"a": frame}, missing=("x=0",)).schema, read(frame)
    assert from_json(Schema, to_json(Schema, schema)) == schema
    assert Table.from_arrays(table.to_arrays()).digest() == table.digest()
