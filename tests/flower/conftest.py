import pytest

from dsml_flower.protocol.internals import task_identity


@pytest.fixture
def in_a_run():
    with task_identity():
        yield
