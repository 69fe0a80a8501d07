"""Arrays as they travel."""

import numpy as np
import pytest
from flwr.app import Array

from dsml_flower.protocol.wire import to_record


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (5,), (4, 3)])
def test_a_packed_array_is_flowers_own(shape):
    values = np.random.default_rng(0).normal(size=shape)
    for array in map(np.asarray, (values, values.T, values.astype(">f4"), values.astype(int))):
        assert to_record({"one": array})["one"] == Array(array)
