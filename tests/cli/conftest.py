import pytest
from kit.hospitals import hospitals, write_sites


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Three sites' files, in the working folder."""
    monkeypatch.chdir(tmp_path)
    return [path.name for path in write_sites(tmp_path, hospitals())]
