import pytest
from kit.consortium import Members


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """For tests that keep apart by their purposes."""
    with Members(tmp_path_factory.mktemp("shared")) as members:
        yield members
