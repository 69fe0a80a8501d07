import itertools

import pytest

from dsml_flower.support.setting_names import settings_as


@pytest.fixture
def write(tmp_path):
    numbers = itertools.count()

    def write(content, suffix=".csv"):
        path = tmp_path / f"table{next(numbers)}{suffix}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def as_on_the_command_line():
    with settings_as("flag"):
        yield
