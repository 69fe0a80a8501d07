import itertools

import pytest


@pytest.fixture
def write(tmp_path):
    numbers = itertools.count()

    def write(content, suffix=".csv"):
        path = tmp_path / f"table{next(numbers)}{suffix}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write
