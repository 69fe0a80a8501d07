"""A coordinator that departs from the course learns no more than its study is charged for."""

from dataclasses import replace

import numpy as np
import pytest
from kit.noisy_sites import Probe, Probed, Study, all_bytes, some_patients, write_site

from dsml_flower.disclosure.privacy.accounting import rho_for
from dsml_flower.disclosure.privacy.contributions import Vectors
from dsml_flower.methods.regression.private import site as _regression_handlers  # noqa: F401
from dsml_flower.methods.regression.private.messages import SumScores
from dsml_flower.protocol import wire
from dsml_flower.protocol.masking import key_fingerprint
from dsml_flower.protocol.noisy_messages import NoisyRequest
from dsml_flower.site.answers import private_study as _opening_handlers  # noqa: F401
from dsml_flower.site.private.handlers import handles_privately
from dsml_flower.tables.feature import Feature

COUNT = Probe(shares={"patients": 0.5})


class Careless(NoisyRequest[Probed], name="trial.Careless"):
    factors: np.ndarray

    def shapes(self, schema):
        return {"patients": (1,)}


@handles_privately(Careless)
def careless(request, rows):
    return {"patients": Vectors(np.ones(rows.n_rows) * request.factors)}


def studies_of(tmp_path, *sizes):
    return [Study([write_site(tmp_path / str(size) / "a", some_patients(size))]) for size in sizes]


def without_its_patient_setting(path):
    path.write_text(path.read_text().replace('patient = "person"\n', ""))
    return path


def test_a_schema_that_the_settings_do_not_make_is_refused_with_a_patient_or_without(tmp_path):
    refusals = []
    for study in studies_of(tmp_path, 0, 1):
        schema = study.header.schema
        as_a_category = replace(schema.design, features=(Feature(name="age", levels=("young",)),))
        request = SumScores(
            shares={"gradient": 0.5},
            step=0,
            coef=np.zeros(2),
            whitening=np.eye(2),
            max_leverage=1,
            max_influence=1,
            radius=1,
        )
        refusals.append(study.refusal(request, schema=replace(schema, design=as_a_category)))
    assert refusals[0] == refusals[1]
    assert "not those that the study's settings make" in refusals[0]


@pytest.mark.parametrize("guess", [0, 2, 5])
def test_an_array_that_fits_one_number_of_rows_does_not_tell_that_number(tmp_path, guess):
    request = Careless(shares={"patients": 0.5}, factors=np.ones(guess))
    right, wrong = (all_bytes(study.ask(request)) for study in studies_of(tmp_path, guess, guess + 1))
    assert list(right) == ["error"]
    assert right == wrong


def test_one_message_cannot_charge_two_studies_and_log_one(tmp_path):
    path = write_site(tmp_path / "a", some_patients(5))
    studies = [Study([path], epsilon=epsilon) for epsilon in (1, 2)]
    parts = [wire.encode_requests({"a": (COUNT, study.header)})["a"] for study in studies]
    assert "two studies in one message" in wire.decode_error(studies[0].answer("a", wire.bundle(parts)))[1]


def test_a_site_with_a_budget_shares_its_noise_only_with_sites_that_it_knows(tmp_path):
    rows = some_patients(5)
    paths = [write_site(tmp_path / name, rows, "max-epsilon = 3") for name in "abc"]
    known = [key_fingerprint(peer.key) for peer in Study(paths).header.peers[1:]]
    write_site(tmp_path / "a", rows, f"max-epsilon = 3\nmask-with = {known}")
    study = Study(paths)

    noise = study.sites.total(Probe(shares={"zeros": 0.4}, width=8000)).zeros

    variance = (1 / 2 + 1 + 1) * 3.0**2 / (2 * 0.4 * rho_for(1, 1e-6))  # a share from a, and the whole from b and c
    assert study.sites.noise_sd(0.4, 3.0) ** 2 == pytest.approx(variance)
    assert np.mean(noise**2) == pytest.approx(variance, rel=0.1)
    all_sharing = tuple(replace(peer, adds_whole_noise=False) for peer in study.header.peers)
    assert "whole noise" in study.refusal(COUNT, site="b", peers=all_sharing)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"group": "visit"}, "another column"),
        ({"group": "patient_id", "missing": ["patient_id=3"]}, "could divide a patient"),
        ({"group": "patient_id", "recode": ["patient_id:3=NA"]}, "could divide a patient"),
    ],
)
def test_a_study_cannot_divide_a_patient(tmp_path, settings, cause):
    rows = some_patients(5, visits=3).rename(columns={"person": "patient_id"}).assign(visit=range(15))
    path = without_its_patient_setting(write_site(tmp_path / "a", rows))
    assert cause in Study([path], **settings).refusal(COUNT)
