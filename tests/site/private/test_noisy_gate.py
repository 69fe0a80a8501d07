"""The gate in a private study: its noise, its stored replies and its refusals."""

import json
import random
from dataclasses import replace
from typing import Annotated

import numpy as np
import pytest
from kit.noisy_sites import SETTINGS, Probe, Probed, Study, all_bytes, some_patients, write_site
from kit.private_tables import table_and_schema
from kit.running import audit_lines

from dsml_flower.disclosure import added_rules
from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.privacy.accounting import rho_for
from dsml_flower.disclosure.privacy.contributions import UNITS, Vectors
from dsml_flower.protocol import wire
from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.masking import key_fingerprint
from dsml_flower.protocol.messages import Fellow, Proposal
from dsml_flower.protocol.noisy_messages import NoisyRequest, NoisySums
from dsml_flower.protocol.opening_messages import Open
from dsml_flower.protocol.study_messages import Deliver, Describe, Propose, Standing
from dsml_flower.site import workspace
from dsml_flower.site.approvals.reply_names import name_of
from dsml_flower.site.private.failures import CAUSE_WITHHELD
from dsml_flower.site.private.handlers import handles_privately
from dsml_flower.site.private.rehearsed import RehearsedSites
from dsml_flower.site.site import simulated_site
from dsml_flower.site.site_file import site_from
from dsml_flower.support.errors import InputError

HALF = Probe(shares={"patients": 0.25, "zeros": 0.25})


@pytest.fixture(autouse=True)
def without_a_workspace():
    yield
    for name in "abcd":
        workspace.release(1, name)


@pytest.fixture
def study_of(tmp_path):
    def make(*sizes, policy="", visits=1, **settings):
        frames = {name: some_patients(size, visits) for name, size in zip("abcd", sizes, strict=False)}
        return Study([write_site(tmp_path / name, frame, policy) for name, frame in frames.items()], **settings)

    return make


@pytest.mark.parametrize(
    "n_sites, times_one_curators",
    [(1, 1), *(pytest.param(*case, marks=pytest.mark.slow) for case in [(2, 2), (4, 4 / 3)])],
)
def test_the_noise_in_a_total_has_the_variance_that_the_coordinator_reckons_with(study_of, n_sites, times_one_curators):
    sites = study_of(*[3] * n_sites).sites
    noise = sites.total(Probe(shares={"zeros": 0.4}, width=8000)).zeros
    variance = times_one_curators * 3.0**2 / (2 * 0.4 * rho_for(1, 1e-6))
    assert sites.noise_sd(0.4, 3.0) ** 2 == pytest.approx(variance)
    assert np.mean(noise**2) == pytest.approx(variance, rel=0.1)  # six standard errors
    assert abs(noise.mean()) < 6 * np.sqrt(variance / len(noise))


def test_a_rehearsal_has_the_same_totals_and_noise():
    table, schema = table_and_schema(some_patients(50, visits=3), group="person", **SETTINGS)
    sites = RehearsedSites(table, schema, 1.0, 1e-6, 4, np.random.default_rng(0))
    request = Probe(shares={"patients": 0.6, "zeros": 0.4}, width=8000)
    total = sites.total(request)
    assert total.zeros.std() == pytest.approx(sites.noise_sd(0.4, 3.0), rel=0.05)
    assert total.patients[0] == pytest.approx(50, abs=3 * sites.noise_sd(0.6))
    assert sites.total(request).patients == total.patients and sites.share_spent == 1
    with pytest.raises(InputError, match="past its epsilon"):
        sites.total(HALF)


def test_tiny_and_empty_sites_add_their_patients_under_any_rule_on_small_numbers(study_of):
    sites = study_of(40, 1, 0, policy="min-sites-in-total = 3", visits=7, epsilon=1000).sites
    count, zeros = sites.totals([Probe(shares={"patients": 0.9}), Probe(shares={"zeros": 0.1})])
    assert count.patients[0] == pytest.approx(41, abs=7 * sites.noise_sd(0.9))
    assert (count.zeros.size, zeros.patients.size, count.rows) == (0, 0, 0)


def test_no_seed_reaches_the_noise(tmp_path):
    totals = []
    for folder in ("first", "second"):
        random.seed(0)
        np.random.seed(0)
        study = Study([write_site(tmp_path / folder / "a", some_patients(5))], seed=0)
        totals.append(study.sites.total(HALF).zeros)
    assert np.all(totals[0] != totals[1])


def test_a_repeated_request_gets_the_same_bytes_from_a_new_process(study_of):
    study = study_of(5, 6)
    first = all_bytes(study.ask(HALF))
    for cohort_id in ("", "", "other"):  # Had each been charged, the study's epsilon would have run out.
        workspace.release(1, "a")
        assert all_bytes(study.ask(HALF, cohort_id=cohort_id)) == first


def test_a_simulated_site_without_a_folder_never_puts_new_noise_under_an_old_pad(tmp_path):
    table, _ = table_and_schema(some_patients(5), **SETTINGS)
    sites = {name: simulated_site(name, lambda: table, Policy(), None, name.encode() * 32) for name in "ab"}
    study = Study([tmp_path / name / "site.toml" for name in sites], opened=lambda path: sites[path.parent.name])
    first = all_bytes(study.ask(HALF))
    assert "error" not in first and all_bytes(study.ask(HALF)) == first
    assert "above 0" in study.refusal(Probe(shares={"zeros": 0}))  # An error ends the run, and frees its workspace.
    again = all_bytes(study.ask(HALF))
    assert again == first or "error" in again


def test_each_request_has_a_pad_of_its_own(study_of):
    study = study_of(5, 6)
    replies = [wire.decode(Probed, study.ask(Probe(shares={"zeros": share}))) for share in (0.1, 0.2)]
    assert np.all(replies[0].patients != replies[1].patients)  # Nothing but zeros lies under these.


def test_the_audit_line_gives_the_cost_of_the_noise(study_of, tmp_path):
    study_of(5, 6).sites.totals([HALF, Probe(shares={"zeros": 0.1})])
    (line,) = audit_lines(tmp_path / "a" / "out")
    assert line["noise_rho"] == pytest.approx(0.6 * rho_for(1, 1e-6))
    assert (line["budget"]["epsilon"], line["masked"], line["rows_disclosed"]) == (1, ["counts", "moments"], 0)
    assert [fellow[0] for fellow in line["masked_with"]] == ["a", "b"]


def test_a_sites_copy_holds_only_noisy_sums(study_of, tmp_path):
    study = study_of(5, opened=lambda path: replace(site_from(path, False), keep_copies=True))
    total = study.sites.total(HALF)
    (copy,) = (tmp_path / "a" / "out" / "sent").rglob("*.json")
    assert json.loads(copy.read_text())[0]["fields"]["patients"]["sent"] == [total.patients[0] * UNITS]


@pytest.mark.parametrize(
    "shares, why",
    [
        ({}, "no total a share"),
        ({"zeros": 0}, "not above 0"),
        ({"zeros": -0.5, "patients": 1}, "not above 0"),
        ({"zeros": 1.5}, "at most 1"),
        ({"zeros": 1e-30}, "all noise"),
        ({"rows": 0.5}, "no field"),
        ({"zeros": 0.6, "patients": 0.6}, "more than its"),
    ],
)
def test_a_site_refuses_unsound_shares(study_of, shares, why):
    assert why in study_of(5).refusal(Probe(shares=shares))


def test_a_site_stops_at_the_studys_epsilon(study_of):
    study = study_of(5)
    for width in (1, 2, 3):
        assert "error" not in all_bytes(study.ask(Probe(shares={"zeros": 1 / 3}, width=width)))
    assert "more than its" in study.refusal(Probe(shares={"zeros": 1e-6}))


def test_exact_and_private_studies_share_no_request(study_of):
    study = study_of(50)
    assert "gets only noisy totals" in study.refusal(Describe(), schema=None, peers=())
    assert "gets only noisy totals" in study.refusal(Deliver(arrays={}))
    exact = replace(study.header.options, epsilon=None, delta=None, bounds=())
    assert "this one has none" in study.refusal(HALF, options=exact)


@pytest.mark.parametrize("header", [{"fold": 0}, {"also": 1}, {"left_out": ("a",)}, {"weighted": True}])
def test_a_private_study_takes_all_rows_as_they_are(study_of, header):
    assert "cannot hold rows back" in study_of(5).refusal(HALF, **header)


def test_the_schema_must_be_of_the_studys_settings(study_of):
    study = study_of(5)
    assert "changed after" in study.refusal(HALF, options=replace(study.header.options, epsilon=0.5))
    assert "before the columns" in study.refusal(HALF, schema=None)


def test_no_site_counts_twice_towards_the_noise(study_of):
    study = study_of(5, 6)
    own, other = study.header.peers
    rosters = [(), (other,), (own, own), (own, other, replace(other, name="c")), (own, replace(other, key="0" * 64))]
    for peers in rosters:
        assert "list of sites to mask among is not valid" in study.refusal(HALF, peers=peers)
    assert "key changed" in study.refusal(HALF, peers=(replace(own, key=other.key),))


@pytest.mark.parametrize(
    "policy", ['allowed-columns = ["died", "person"]', "min-sites-in-total = 3", f'mask-with = ["{"0" * 32}"]']
)
def test_consent_still_binds_and_a_refusal_costs_nothing(study_of, tmp_path, policy):
    assert policy.split()[0] in study_of(5, 6, policy=policy).refusal(HALF)
    assert "budget" not in audit_lines(tmp_path / "a" / "out")[0]


def test_a_consortiums_site_waits_for_approval(study_of):
    study = study_of(5)
    study.opened = lambda path: site_from(path, in_consortium=True)
    assert study.refusal(HALF) == "waiting for approval."


def test_an_approval_binds_the_sites_and_the_epsilon(study_of):
    study = study_of(5, 6)
    study.opened = lambda path: replace(site_from(path, in_consortium=True), auto_approve=True)
    own, other = study.header.peers
    fellows = tuple(Fellow(peer.name, key_fingerprint(peer.key)) for peer in (own, other))
    proposal = Proposal(fellows=fellows, masked=True, replies=(name_of(Probed),))
    assert wire.decode(Standing, study.ask(Propose(), proposal=proposal, schema=None, peers=())).state == "approved"
    assert "error" not in all_bytes(study.ask(HALF, proposal=proposal))
    for peers in [(own,), (own, other, replace(other, name="c", key="1" * 64))]:
        assert "other sites or keys" in study.refusal(HALF, proposal=proposal, peers=peers)
    assert "changed after" in study.refusal(HALF, proposal=proposal, options=replace(study.header.options, epsilon=9))


def test_a_rule_of_the_operators_is_neither_applied_nor_passed_over(study_of, monkeypatch):
    class Unmeasurable(added_rules.SiteRule):
        name = "of-our-own"
        measure = judge = None

    monkeypatch.setitem(added_rules._RULES_BY_NAME, Unmeasurable.name, Unmeasurable())
    study = study_of(5)
    assert "(of-our-own)" in study.refusal(HALF)
    Unmeasurable.waived_with_noise = True
    assert "error" not in all_bytes(study.ask(HALF))


def raising(error):
    def handler(request, rows):
        raise error

    return handler


@pytest.mark.parametrize(
    "handler",
    [
        raising(InputError("age is 71.3")),
        raising(MemoryError()),
        raising(KeyError("71.3")),
        lambda request, rows: {"zeros": rows.X.sum(axis=0)},
        lambda request, rows: {"zeros": Vectors(np.zeros((1, 2)))},
        lambda request, rows: {"zeros": Vectors(np.zeros((rows.n_rows, 3)))},
    ],
)
def test_a_handlers_failure_leaves_as_one_fixed_sentence(study_of, handler):
    class Faulty(Probe, name="trial.Faulty"):
        pass

    handles_privately(Faulty)(handler)
    error = study_of(5).ask(Faulty(shares={"zeros": 1}))
    assert (error.code, wire.decode_error(error)) == (wire.ErrorCode.FAILED, ("a", CAUSE_WITHHELD))


@pytest.mark.parametrize("request_type", ["noisy", "opening", "proposal"])
@pytest.mark.parametrize("in_consortium", [False, True])
def test_so_does_a_failure_to_read_the_rows(study_of, request_type, in_consortium):
    def load(reading):
        raise OverflowError("71.3")

    study = study_of(5)
    study.opened = lambda path: replace(site_from(path, in_consortium or request_type == "proposal"), load=load)
    assert study.refusal({"noisy": HALF, "opening": Open(), "proposal": Propose()}[request_type]) == CAUSE_WITHHELD


@pytest.mark.parametrize("hint", [Annotated[np.ndarray, Discloses("counts", "no noise")], int])
def test_a_field_without_a_sensitivity_is_refused(study_of, hint):
    reply = type("Bare", (NoisySums,), {"__annotations__": {"value": hint}})

    class AskBare(NoisyRequest[reply], name="trial.AskBare"):
        def shapes(self, schema):
            return {"value": (1,)}

    handles_privately(AskBare)(lambda request, rows: {"value": Vectors(rows.y)})
    assert "(undeclared)" in study_of(5).refusal(AskBare(shares={"value": 1}))
