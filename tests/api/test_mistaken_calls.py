"""What a call from Python is told when it cannot have what it expects."""

import numpy as np
import pandas as pd
import pytest

from dsml_flower import InputError, simulate
from dsml_flower.strategies import Auto


def test_auto_refuses_a_list_of_pairs():
    with pytest.raises(InputError, match="one number of `pairs`"):
        Auto(pairs=[0, 2])


@pytest.mark.slow
def test_a_row_that_a_regression_shows_is_not_called_a_support_vector():
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(80, 3)), columns=["a", "b", "y"])
    rows["ward"] = ["east"] * 39 + ["west"] * 21 + ["east"] * 20  # The first site has one patient of the west.
    run = simulate([rows[:40], rows[40:]], label="y", family="gaussian", C=1)
    assert "could be read in what the sites sent" in str(run)
    assert "support vectors" not in str(run)
