"""Simulated sites are threads, and each parses arrays' headers and formulas."""

import gc
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from flwr.app import Array, ArrayRecord

from dsml_flower.protocol.wire import from_record


def test_arrays_are_read_while_collections_switch_threads():
    record, collecting = ArrayRecord({"x": Array(np.arange(3.0))}), True

    class Garbage:
        def __init__(self):
            self.itself = self

        def __del__(self):
            time.sleep(1e-5)  # Another thread runs.
            if collecting:
                Garbage()

    def read_at(depth):
        if depth:
            return read_at(depth - 1)
        return [from_record(record)["x"].tolist() for _ in range(100)]

    thresholds = gc.get_threshold()
    Garbage()
    gc.set_threshold(5)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(read_at, range(4))) == [[[0, 1, 2]] * 100] * 4
    finally:
        collecting = False
        gc.set_threshold(*thresholds)
