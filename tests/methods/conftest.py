import sys

import pytest
from kit.paths import ROOT

sys.path.insert(0, str(ROOT / "simulations"))  # its scripts import each other by bare name


@pytest.fixture(scope="session")
def public(data_dir):
    """A public table's training and test frames, by name."""
    from functools import cache

    from datasets import load

    return cache(lambda name: load(name, data_dir))
