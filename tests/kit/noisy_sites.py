"""Sites with real files and folders, asked for noisy totals through the real gate."""

from dataclasses import replace
from typing import Annotated

import numpy as np
import pandas as pd

from dsml_flower.disclosure.privacy.contributions import Vectors
from dsml_flower.protocol import wire
from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.messages import QUERY, Header
from dsml_flower.protocol.noisy_messages import NoisyRequest, NoisySums, Sensitivity
from dsml_flower.protocol.private_sites import ConnectedSites
from dsml_flower.site import gate
from dsml_flower.site.ledger.account import account_of
from dsml_flower.site.private.handlers import handles_privately
from dsml_flower.site.private.terms import private_line, terms_of
from dsml_flower.site.site import Call
from dsml_flower.site.site_file import site_from
from dsml_flower.tables.private.schema import public_schema
from kit.private_tables import private_options

SETTINGS = {"formula": "died ~ age", "bounds": {"age": (20, 80)}, "levels": {"died": ["0", "1"]}}


class Probed(NoisySums):
    patients: Annotated[np.ndarray, Discloses("counts", "a noisy number of patients"), Sensitivity(1.0)]
    zeros: Annotated[np.ndarray, Discloses("moments", "nothing but noise"), Sensitivity(3.0)]


class Probe(NoisyRequest[Probed], name="trial.Probe"):
    width: int = 2

    def shapes(self, schema):
        return {"patients": (1,), "zeros": (self.width,)}


@handles_privately(Probe)
def probe(request, rows):
    return {"patients": Vectors(np.ones(rows.n_rows)), "zeros": Vectors(np.zeros((rows.n_rows, request.width)))}


def some_patients(n_patients, visits=1):
    rng = np.random.default_rng(n_patients)
    patients = np.repeat(np.arange(n_patients), visits)
    ages = rng.uniform(20, 80, len(patients)).round(1)
    return pd.DataFrame({"person": patients, "age": ages, "died": patients % 2})


def write_site(folder, frame, policy="", name=None):
    """Write a site's file and its site.toml, and return the path of that."""
    folder.mkdir(parents=True, exist_ok=True)
    frame.to_csv(folder / "rows.csv", index=False)
    settings = f'name = "{name or folder.name}"\nout = "out"\n[data]\nfile = "rows.csv"\npatient = "person"\n'
    (folder / "site.toml").write_text(f"format-version = 1\n{settings}[policy]\n{policy}\n")
    return folder / "site.toml"


class Study:
    """A private study whose opening trip is done. Each message finds its site anew, as under stock Flower."""

    def __init__(self, paths, run=1, opened=lambda path: site_from(path, in_consortium=False), **settings):
        self.paths = {path.parent.name: path for path in paths}
        self.run = run
        self.opened = opened
        options = private_options(**SETTINGS | settings)
        calls = [Call(opened(path), run, Header(options=options)) for path in paths]
        peers = tuple(private_line(call, account_of(call).offer(terms_of(call)).nonce) for call in calls)
        self.header = Header(options=options, schema=public_schema(options, ["age", "died"]), peers=peers)
        self.sites = ConnectedSites(self.exchange, self.header, {})

    def answer(self, site, content):
        return gate.answer(content, QUERY, self.run, lambda: self.opened(self.paths[site]))

    def exchange(self, trip):
        replies = {site: self.answer(site, content) for site, content in trip.contents.items()}
        assert all(isinstance(reply, wire.Content) for reply in replies.values()), replies
        return replies

    def ask(self, request, site=None, **header):
        """Return what one site sends, without the coordinator's own checks."""
        site = site or next(iter(self.paths))
        return self.answer(site, wire.encode_requests({site: (request, replace(self.header, **header))})[site])

    def refusal(self, request, **header):
        return wire.decode_error(self.ask(request, **header))[1]


def all_bytes(outgoing):
    """Return all that a reply or an error holds, by the name of each part."""
    if not isinstance(outgoing, wire.Content):
        return {"error": (outgoing.code, outgoing.reason)}
    parts = {}
    for key, record in outgoing.items():
        for name, value in record.items():
            is_array = key in outgoing.array_records
            parts[f"{key}/{name}"] = (value.dtype, value.shape, value.data) if is_array else value
    return parts
