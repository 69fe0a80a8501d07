"""A real site's refusal of entry times tells nothing of one patient."""

import numpy as np
import pandas as pd
import pytest

from dsml_flower import InputError
from dsml_flower.tables.options import ColumnOptions, Guard
from dsml_flower.tables.reading import read_table


def cohort():
    random = np.random.default_rng(0)
    entry = random.integers(1, 200, 80)
    columns = {"entry": entry, "t": entry + random.integers(1, 200, 80), "e": random.integers(0, 2, 80)}
    return pd.DataFrame(columns | {"x": random.normal(size=80)})


def read(frame, own_columns=(), **settings):
    options = ColumnOptions(label="e", formula="e ~ x", family="cox", time="t", **settings)
    return read_table(frame, options, None, Guard(own_columns))


@pytest.mark.parametrize("time", [136, 138])
def test_one_patients_entry_decides_nothing(time):
    frame = cohort()
    frame.loc[0, ["entry", "t"]] = 137, 412
    assert read(frame, recode=(f"t:412={time}",)).n_rows == 80
    frame.loc[0, "t"] = time
    with pytest.raises(InputError, match="a column that the study does not read looks like the time"):
        read(frame)


def test_the_operator_settles_it_and_the_study_does_not():
    assert read(cohort(), ["entry"], drop=("entry",)).n_rows == 80
    with pytest.raises(InputError, match="operator can list it under drop"):
        read(cohort(), drop=("entry",))
