"""The whole guarantee: one more patient moves each total within its sensitivity, and changes nothing else that leaves.

A real study is run once, and the messages to one site are kept. They are then given to that site again, with a patient
added to its file. The noise is held at zero, so every byte can be compared. The pads are the same both times, and so
the difference of two masked replies is that of the totals under them.
"""

import shutil
from functools import cache
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from kit.noisy_sites import all_bytes, write_site

from dsml_flower.analyses import SITE_HALVES
from dsml_flower.analyses.catalogue import analysis_of
from dsml_flower.disclosure.privacy.contributions import UNITS
from dsml_flower.disclosure.privacy.noise import Noise
from dsml_flower.engines.grid import client_app
from dsml_flower.engines.grid.internals import task_identity
from dsml_flower.engines.grid.running import run_on_grid
from dsml_flower.engines.local.embedded import EmbeddedGrid
from dsml_flower.protocol import ring, wire
from dsml_flower.protocol.noisy_messages import NoisyRequest
from dsml_flower.site import gate, handlers, keys, workspace
from dsml_flower.site.site_file import site_from
from dsml_flower.study.keywords import study_with

pytestmark = pytest.mark.slow

N_NEIGHBOURS = 3  # of each table, for each study
BOUNDS = {"age": (20, 90), "dose": (0.5, 8), "stays": (0, 12), "years": (0.1, 5)}
LEVELS = {"ward": ["east", "west", "north"], "died": ["no", "yes"]}
ODD_NUMBERS = ["", "NA", "nan", "inf", "-inf", "1e308", "-1e308", "1e-320", "0", "-1", "12", "1,5", "<3", "old", "90"]
ODD_WORDS = ["", "east", "north", "yes", "no", " YES ", "1", "new", 'a"b', "a;b;c;d;e;f;g;h\ti", "two\nlines", "ü"]


def study(columns, n_sites=2, **settings):
    stated = {"bounds": BOUNDS, "levels": LEVELS}
    settings |= {key: {name: stated[key][name] for name in columns.split() if name in stated[key]} for key in stated}
    return n_sites, settings


EVERY_COLUMN = "age dose stays years ward died"
STUDIES = {
    "logistic": study("age dose ward died", formula="died ~ age * ward + log(dose)"),
    "gaussian, alone": study("age dose ward", 1, formula="dose ~ age + ward", family="gaussian", where="age > 25"),
    "poisson": study("age stays years ward", formula="stays ~ age + ward", family="poisson", exposure="years"),
    "additive": study(EVERY_COLUMN, strategy="additive", label="died"),
    "additive, of a number": study(EVERY_COLUMN, strategy="additive", label="dose", family="gaussian"),
    "describe": study(EVERY_COLUMN, strategy="describe"),
    "describe, by a group": study(EVERY_COLUMN, strategy="describe", by="died"),
}


def ordinary_rows(rng, n_rows):
    columns = {name: rng.uniform(*bounds, n_rows).round(1) for name, bounds in BOUNDS.items()}
    columns |= {name: rng.choice(levels, n_rows) for name, levels in LEVELS.items()}
    columns["stays"] = columns["stays"].astype(int)
    return pd.DataFrame({"person": rng.integers(n_rows + 1, size=n_rows), **columns}).astype(str)


def with_one_more(table, rng):
    """Add a patient whose rows lie anywhere in the file, with cells that are extreme, odd or of another type."""
    own = ordinary_rows(rng, rng.choice([1, 1, 3, 400])).assign(person=rng.choice(["9999", "-1", "P 7", "0.5"]))
    odd_share = rng.choice([0.1, 0.3, 0.7])
    for name in own.columns[1:]:
        if name in BOUNDS:
            own[name] = rng.choice(["1e300", "-1e300"])
        odd_cells = rng.choice(ODD_NUMBERS if name in BOUNDS else ODD_WORDS, len(own))
        own[name] = np.where(rng.random(len(own)) < odd_share, odd_cells, own[name])
    places = np.append(np.arange(len(table)), rng.uniform(-9, len(table), len(own)))
    return pd.concat([table, own]).iloc[np.argsort(places)]


@pytest.fixture(scope="module", autouse=True)
def no_noise():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Noise, "added_to", lambda noise, units: units)
        yield


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Gives a study's first site's folder, and the messages that it was sent."""

    @cache
    def record(name):
        n_sites, settings = STUDIES[name]
        folder = tmp_path_factory.mktemp("sites")
        rng = np.random.default_rng(0)
        paths = [write_site(folder / site, ordinary_rows(rng, 300)) for site in "ab"[:n_sites]]
        messages = []

        def answer(content, message_type, run, open_site):
            if open_site().name == "a":
                messages.append((content, message_type, run))
            return gate.answer(content, message_type, run, open_site)

        with pytest.MonkeyPatch.context() as patch, task_identity():
            patch.setattr(client_app, "answer", answer)
            grid = EmbeddedGrid(client_app.client_app, [{"site-config": str(path)} for path in paths])
            run_on_grid(grid, analysis_of(study_with({"epsilon": 20, "expected_sites": n_sites, **settings})))
        return folder / "a", messages

    return record


def replies_from(table, folder, messages):
    """Return each reply of a site that has this table, the same key as before, and no memory of the study."""
    secret = keys.secret_in(folder / "out")
    shutil.rmtree(folder / "out")
    keys.keep(folder / "out", secret)
    path = write_site(folder, table)
    workspace.release(messages[0][2], "a")
    replies = []
    for message in messages:
        outgoing = gate.answer(*message, lambda: site_from(path, in_consortium=False))
        assert isinstance(outgoing, wire.Content), outgoing
        replies += wire.unbundle(outgoing)
    return replies


def request_types(messages):
    return [handlers.handler_for(wire.type_of(part))[0] for message in messages for part in wire.unbundle(message[0])]


def squared_distance(before, after):
    """Return that between two fields as they leave, exactly and in units."""
    difference = after.astype(np.int64) - before.astype(np.int64)
    is_masked = before.dtype != np.int64
    return sum(int(entry) ** 2 for entry in (ring.values_of(difference) if is_masked else difference.ravel()))


@pytest.mark.parametrize("n_rows", [0, 60])
@pytest.mark.parametrize("name", STUDIES)
def test_a_patient_moves_only_totals_and_those_within_their_sensitivity(recorded, name, n_rows):
    folder, messages = recorded(name)
    rng = np.random.default_rng([list(STUDIES).index(name), n_rows])
    table = ordinary_rows(rng, n_rows)
    without = replies_from(table, folder, messages)
    largest = 0
    for _ in range(N_NEIGHBOURS):
        replies = replies_from(with_one_more(table, rng), folder, messages)
        for request_type, *pair in zip(request_types(messages), without, replies, strict=True):
            before, after = map(all_bytes, pair)
            if issubclass(request_type, NoisyRequest):
                arrays = [wire.from_record(reply["arrays"]) for reply in pair]
                for field in arrays[0]:
                    moved = squared_distance(arrays[0][field], arrays[1][field])
                    assert moved <= UNITS**2, (request_type.wire_name, field)
                    largest = max(largest, moved)
                    for parts in (before, after):
                        *form, data = parts[f"arrays/{field}"]
                        parts[f"arrays/{field}"] = (*form, len(data))
            assert before == after, request_type.wire_name
    assert largest > 0.25 * UNITS**2, "no added patient was counted, so this shows nothing"


def test_those_studies_reach_every_private_handler(recorded):
    handlers.load_all()
    for module in SITE_HALVES.values():
        import_module(module)
    registered = {kind for kind, _ in handlers._HANDLERS.values() if kind.__module__.startswith("dsml_flower.")}
    reached = {kind for name in STUDIES for kind in request_types(recorded(name)[1])}
    assert {kind for kind in registered if kind.is_private} <= reached
