import json
import zipfile

import numpy as np
import pytest
from kit.common import hospitals, patients

from dsml_flower import InputError, load_model, simulate
from dsml_flower.models import storage
from dsml_flower.strategies import DSVM, EnsembleSVM, LandmarkSVM, NewtonLogistic

KINDS = [DSVM(), EnsembleSVM(), LandmarkSVM(), NewtonLogistic(site_intercepts=True)]


@pytest.fixture(scope="module", params=KINDS, ids=lambda strategy: strategy.strategy_name())
def saved(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.npz"
    simulate(request.param, hospitals(), label="label").model.save(path)
    return path


def rewritten(saved, path, **changes):
    with np.load(saved, allow_pickle=False) as stored:
        arrays = {name: array for name, array in (dict(stored) | changes).items() if array is not None}
    np.savez(path, **arrays)
    return path


def test_a_newer_file_asks_for_an_upgrade(saved, tmp_path):
    about = np.frombuffer(json.dumps({"format_version": 99}).encode(), np.uint8)
    with pytest.raises(InputError, match=r"format version 99.*Upgrade"):
        load_model(rewritten(saved, tmp_path / "new.npz", about=about))


def test_every_array_is_checked(saved, tmp_path):
    with np.load(saved) as stored:
        arrays = dict(stored)
    for name, array in arrays.items():
        spoilt = [np.zeros((2, 2, 2)), np.array([object()]), None]
        spoilt += [np.full_like(array, np.nan)] if array.dtype.kind == "f" and array.size else []
        for replacement in spoilt[: 2 if name in ("kind", "sites") else None]:
            with pytest.raises(InputError, match="damaged"):
                load_model(rewritten(saved, tmp_path / "bad.npz", **{name: replacement}))


def test_random_damage_is_refused_or_harmless(saved, tmp_path):
    whole, random, new = saved.read_bytes(), np.random.default_rng(0), patients(20)
    expected, refused = load_model(saved).scores(new), 0
    for at in [*random.integers(len(whole), size=30), *range(len(whole) - 400, len(whole), 9)]:
        for content in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :]):
            (tmp_path / "bad.npz").write_bytes(content)
            try:
                assert np.array_equal(load_model(tmp_path / "bad.npz").scores(new), expected)
            except InputError:
                refused += 1
    assert refused > 90


def test_a_file_that_unpacks_too_far_is_refused_unread(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "MAX_UNPACKED_BYTES", 10**6)
    with zipfile.ZipFile(tmp_path / "bomb.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("about.npy", bytes(2 * 10**6))
    with pytest.raises(InputError, match="unpacks to more than"):
        load_model(tmp_path / "bomb.npz")
