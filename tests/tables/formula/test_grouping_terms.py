"""Random terms and strata: lme4's and survival's meaning, or a refusal that names the cause."""

import numpy as np
import pandas as pd
import pytest

from dsml_flower import InputError
from dsml_flower.tables.agreement.columns import agree
from dsml_flower.tables.agreement.summary import summarise
from dsml_flower.tables.formula.parsing import parse_formulas
from dsml_flower.tables.formula.random_design import group_numbers, random_columns, random_matrix, to_own_units
from dsml_flower.tables.formula.specification import specified
from dsml_flower.tables.formula.strata import count_strata, strata_of, stratum_names
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.patients.settings import PatientSettings
from dsml_flower.tables.reading import read_table
from dsml_flower.tables.rows.splitting import Split, split_at_random, split_by_column
from dsml_flower.tables.table import Table


def visits(n_patients=40):
    random = np.random.default_rng(0)
    n_rows = 3 * n_patients
    return pd.DataFrame(
        {
            "y": random.normal(size=n_rows),
            "x": random.normal(50, 10, n_rows),
            "arm": random.choice(["A", "B", "C"], n_rows),
            "stage": random.integers(1, 3, n_rows),
            "event": random.integers(0, 2, n_rows),
            "days": random.exponential(100, n_rows),
            "who": np.repeat([f"P{number}" for number in range(n_patients)], 3),
            "ward": np.tile(["east", "west"], n_rows // 2),
            "centre": np.repeat(["north", "south"], n_rows // 2),
        }
    )


def options_for(formula, **settings):
    return ColumnOptions(**{"label": "y", "family": "gaussian", "complete_cases": True} | settings, formula=formula)


def schema_of(tables, options):
    return specified(agree({str(n): summarise(table, options) for n, table in enumerate(tables)}, options).schema)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("(1 | site)", ["(1 | site)"]),
        ("(1|centre)", ["(1 | site)"]),
        ("(x | site)", ["(1 + x | site)"]),
        ("(1 + log(x) + C(stage) | who)", ["(1 + log(x) + stage | who)"]),
        ("(x - 1 | site)", ["(0 + x | site)"]),
        ("(1 | who) + (1 | site)", ["(1 | site)", "(1 | who)"]),
        ("(1 | ward:site)", ["(1 | site:ward)"]),
        ("(x | centre/ward)", ["(1 + x | site)", "(1 + x | site:ward)"]),
    ],
)
def test_a_random_term_means_what_it_does_in_lme4(written, meant):
    model = parse_formulas(f"y ~ x + {written}", site_column="centre").model
    assert list(map(str, model.random)) == meant
    assert (len(model.terms), model.intercept) == (1, True)


@pytest.mark.parametrize(
    ("right", "words"),
    [
        ("x + (x || site)", "Uncorrelated"),
        ("x + 1 | site", "brackets of its own"),
        ("x + (1 | site) + (0 + x | site)", "uncorrelated"),
        ("x + (1 | who) + (1 | ward)", "Crossed groups"),
        ("x + (1 | ward/who)", "directly within a site"),
        ("x + (1 | ward/site)", "directly within a site"),
        ("x + (1 | log(who))", "names no groups"),
        ("x + x:(1 | site)", "is no random term"),
        ("x - (1 | site)", "is no random term"),
        ("x + (1 | ward | site)", "is no random term"),
        ("x + (0 | site)", "no effect"),
        ("x + (. | site)", "has a dot"),
        ("x + (spline(x, 3) | site)", "only a column"),
        ("x + ward + (1 | ward)", "no other term"),
        ("x + (1 | y)", "cannot name groups"),
        ("x + centre + (1 | site)", "both fixed effects"),
        ("x * strata(arm)", "by itself"),
        ("x + strata(log(x))", "as they are"),
        ("x + strata(arm, sep=x)", "nothing else"),
        ("x + strata(y)", "cannot use it"),
    ],
)
def test_what_cannot_be_fitted_is_named(right, words):
    with pytest.raises(InputError, match=words):
        options_for(f"y ~ {right}", site_column="centre")


@pytest.mark.parametrize("settings", [{}, {"group": "who"}])
@pytest.mark.parametrize("patient", [None, "who"])
def test_the_labels_of_groups_are_no_column(settings, patient):
    options = options_for("y ~ . + (1 | who)", **settings)
    table = read_table(visits(), options, patient_settings=PatientSettings(column=patient, protected=True))
    assert "who" not in table.columns
    assert "who" in table.columns_read()
    assert table.patients() == 40
    assert table.repeating_identifier is None
    stored = Table.from_arrays(table.to_arrays())
    assert np.array_equal(group_numbers(options.formulas().random[0], stored), np.repeat(np.arange(40), 3))


def test_wards_are_not_counted_as_patients():
    table = read_table(
        visits().drop(columns="who"),
        options_for("y ~ x + (1 | ward)"),
        patient_settings=PatientSettings(protected=True),
    )
    assert table.patients() == 120


def test_a_row_without_a_group_is_incomplete_even_if_gaps_are_imputed():
    frame = visits().assign(who=lambda rows: rows.who.mask(rows.index < 4))
    table = read_table(frame, options_for("y ~ x + (1 | who)", complete_cases=False))
    assert (table.n_rows, table.origin.incomplete_rows) == (116, 4)


def test_neither_sites_nor_folds_divide_a_group():
    table = read_table(visits(), options_for("y ~ x + (1 | who)"))
    assert np.all(np.ptp(Split(count=5).parts(table).reshape(-1, 3), axis=1) == 0)
    sites = split_at_random(table, 3, None, 0).values()
    assert sum(len(np.unique(site.random_groups)) for site in sites) == 40


def test_a_group_that_spans_sites_is_named():
    def split(groups):
        options = options_for(f"y ~ x + (1 | {groups})", site_column="centre", categorical=("centre",))
        return split_by_column(read_table(visits(), options), "centre", options)

    assert len(split("site:ward")) == 2
    with pytest.raises(InputError, match=r"'ward' spans sites.*\(1 \| site:ward\)"):
        split("ward")


def test_a_column_called_site_is_not_passed_over():
    frame = visits().rename(columns={"ward": "site"})
    with pytest.raises(InputError, match="backticks"):
        read_table(frame, options_for("y ~ x + (1 | site)"))
    assert read_table(frame, options_for("y ~ x + (1 | site)", drop=("site",))).random_groups is None
    assert read_table(frame, options_for("y ~ x + (1 | `site`)")).random_groups.max() == 1


def test_effects_on_the_scaled_columns_can_be_put_in_their_own_units():
    frame = visits()
    options = options_for("y ~ x + arm + (x + arm | site)")
    table = read_table(frame, options)
    design = schema_of([table], options).design
    columns = random_columns(options.formulas().random[0], design, {"arm": 1})
    assert [column.name for column in columns] == ["(intercept)", "x", "arm=A", "arm=C"]
    plain = np.column_stack([np.ones(len(frame)), frame.x, frame.arm == "A", frame.arm == "C"])
    assert np.allclose(random_matrix(columns, design, table), plain @ to_own_units(columns))


def test_a_random_slope_needs_a_fixed_one():
    options = options_for("y ~ arm + (x | site)")
    with pytest.raises(InputError, match="needs 'x' as a term"):
        schema_of([read_table(visits(), options)], options)


@pytest.mark.parametrize("right", ["x + strata(arm, stage)", ". + strata(arm) + strata(stage) + strata(site)"])
def test_sites_number_the_strata_alike(right):
    frame = visits()[["event", "days", "x", "arm", "stage"]]
    options = options_for(f"event ~ {right}", label="event", family="cox", time="days")
    parts = [frame, frame[frame.arm != "A"]]
    tables = [read_table(part, options) for part in parts]
    schema = schema_of(tables, options)
    assert schema.design.names == ["x"]
    assert count_strata(schema) == 6
    assert set(schema.for_prediction().design.columns) == {"x", "arm", "stage"}
    for part, table in zip(parts, tables, strict=True):
        names = np.array(stratum_names(schema))[strata_of(table, schema)]
        plain = [name.replace("C(", "").replace(")", "") for name in names]
        assert plain == [f"arm={arm}, stage={stage}" for arm, stage in zip(part.arm, part.stage, strict=True)]
