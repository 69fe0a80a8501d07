"""A restarted site answers from its cached table, and must give the same replies."""

import numpy as np

from dsml_flower.tables.table import Column, Table


def test_a_cached_table_keeps_what_is_known_of_its_file():
    of_the_file = {"repeating_identifier": "id", "cohort_gaps": ("age",), "gaps_in_file": ("age",)}
    table = Table(2, {"age": Column(np.array([61.0, 47.0]))}, None, **of_the_file)
    cached = Table.from_arrays(table.to_arrays())
    assert {name: getattr(cached, name) for name in of_the_file} == of_the_file
