"""What the coordinator receives, and what a site does when it is told something else."""

import copy
import json
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from flwr.app import Message
from flwr.clientapp import ClientApp
from kit.hospitals import hospitals, write_sites
from kit.masking import numbers_in, recorded
from kit.paths import KIT_POLICY
from kit.policies import ON_TOTALS
from kit.running import audit_lines, study_on

from dsml_flower import InputError, RunError, run_study
from dsml_flower.clients import Policy, add_handlers, client_app
from dsml_flower.disclosure.strictest import limits_of
from dsml_flower.engines.grid.internals import task_identity
from dsml_flower.engines.local.embedded import EmbeddedGrid
from dsml_flower.protocol import ring, wire
from dsml_flower.site import workspace
from dsml_flower.strategies import NewtonLogistic, OneShotSGD

SITES = hospitals((307, 211, 263, 191))


def test_no_sum_of_a_site_or_of_some_sites_reaches_the_coordinator(tmp_path):
    _, trips = recorded(SITES, NewtonLogistic(), tmp_path, cv=5)
    summed = set()
    for replies in trips.values():
        for site, (_, reply) in replies.items():
            told, rows = numbers_in(reply), len(SITES[site])
            sizes = [160, 319, rows]  # its rough size at first, and its rows once the census has been taken
            assert set(told) <= {*sizes, *limits_of(ON_TOTALS).values(), *range(6)}  # and positions of columns
        for name in next(iter(replies.values()))[1]["arrays"]:
            parts = [reply["arrays"][name].numpy() for _, reply in replies.values()]
            assert {part.dtype.name for part in parts} == {"uint32"}
            for some in (some for size in (1, 2, 3) for some in combinations(parts, size)):
                top = ring.carried(np.sum(some, axis=0, dtype=np.int64))[:, -1]
                assert np.mean(np.minimum(top, ~top) < 2**9) < 1e-3  # where any number that fits would lie
            top = ring.carried(np.sum(parts, axis=0, dtype=np.int64))[:, -1]
            assert np.all(np.minimum(top, ~top) < 2**9)
            summed.add(name)
    assert summed >= {"value_sums", "class_rows", "loss", "gradient", "hessian", "bin_rows"}


def pooled_part(message):
    """Of a trip that the pooled fit shares with other jobs."""
    return next(part for part in wire.unbundle(message.content) if wire.type_of(part) == "newton.Differentiate")


@pytest.fixture
def deployed(tmp_path):
    """A grid of sites with the kit's site.toml, and the first request for a Hessian that one of them got."""
    for file in write_sites(tmp_path, hospitals()):
        text = KIT_POLICY.read_text().replace("cleveland", file.stem).replace("/srv/dsml-flower/data.csv", file.name)
        file.with_suffix(".toml").write_text(text.replace("/var/lib/dsml-flower", file.stem))
    asked = []

    class Keeping(EmbeddedGrid):
        def send_and_receive(self, messages, *, timeout=None):
            asked.append(messages := list(messages))
            return super().send_and_receive(messages, timeout=timeout)

    with task_identity():
        grid = Keeping(client_app, [{"site-config": str(tmp_path / f"{site}.toml")} for site in hospitals()])

        def study():
            asked.clear()
            assert run_study(grid, NewtonLogistic(), label="label", expected_sites=3).report["masked"]
            message = asked[4][0]
            message.content = pooled_part(message)
            return message

        def ask(message, **edits):
            content = copy.deepcopy(message.content)
            content["config"].update(edits)
            (reply,) = grid.send_and_receive([Message(content, message.metadata.dst_node_id, "query.dsml")])
            return reply.content["arrays"]["hessian"].numpy() if reply.has_content() else reply.error.reason

        yield study, ask


def pads_differ(one, other):
    """Under one pad, the top limbs of two small values would be equal, or nearly."""
    return np.mean(np.abs(one[:, -1].astype(np.int64) - other[:, -1]) < 2**9) < 0.05


def test_no_pad_covers_two_different_values(deployed, tmp_path):
    study, ask = deployed
    request = study()
    first = ask(request)
    workspace._workspaces.clear()  # a restart
    assert np.array_equal(first, ask(request))
    assert pads_differ(first, ask(study()))  # the run's id is the same, and the study's is not
    header = json.loads(request.content["config"]["dsml-header"])
    header["schema"]["design"]["features"][0]["mean"] += 1e-9
    assert pads_differ(first, ask(request, **{"dsml-header": json.dumps(header)}))
    for file, old, new, told in (
        ("bern.toml", "# jobs", "#  jobs", "site.toml, software or machine changed"),
        ("bern.csv", "east", "west", "its data changed"),
    ):
        (tmp_path / file).write_text((tmp_path / file).read_text().replace(old, new, 20))
        assert told in ask(request)
        before, request = first, study()
        first = ask(request)
        assert pads_differ(before, first)
    # Nor does the old roster serve with the new data's fingerprint.
    header["fingerprint"] = wire.header_of(request.content).fingerprint
    assert "so it cannot mask" in ask(request, **{"dsml-header": json.dumps(header)})


def telling_leeds(edit, trip=5):
    def mod(message, context, call_next):
        if context.node_config["site"] == "leeds" and message.metadata.group_id == str(trip):
            pooled = pooled_part(message)
            header = json.loads(pooled["config"]["dsml-header"])
            edit(header, pooled)
            pooled["config"]["dsml-header"] = json.dumps(header)
        return call_next(message, context)

    return [mod]


@pytest.mark.parametrize(
    ("edit", "told"),
    [
        (lambda header, content: content["arrays"].update(wire.to_record({"coef": np.zeros((1, 6))})), "do not cancel"),
        (lambda header, content: header["peers"][0].update(patients=[160, 9999]), "do not cancel"),
        (lambda header, content: header["peers"].pop(), "'leeds'.*census.*does not fit"),
        (
            lambda header, content: header["peers"].append(header["peers"][0] | {"name": "rome", "patients": [0, 4]}),
            "do not cancel",
        ),
        (lambda header, content: header.update(census=[[971], [971]]), "do not cancel"),
        (lambda header, content: header.update(census=[[9999], [9999]]), "'leeds'.*does not fit"),
        (lambda header, content: header.update(census=None), "'leeds'.*no census"),
        (lambda header, content: header["peers"][1].update(patients=[160, 9999]), "'leeds'.*cannot mask"),
        (lambda header, content: header.update(peers=header["peers"][:2]), "'leeds'.*min-sites-in-total"),
        (lambda header, content: header.update(peers=[]), "'leeds'.*min-sites-in-total"),
    ],
)
def test_sites_that_are_told_different_things_give_no_number(edit, told, tmp_path):
    with pytest.raises(RunError, match=told):
        recorded(SITES, NewtonLogistic(), tmp_path, mods=telling_leeds(edit))


@pytest.mark.parametrize("trip", [1, 2, 3])
def test_no_total_is_taken_again_without_a_site(trip, tmp_path):
    def lost(message, context, call_next):
        if context.node_config["site"] == "leeds" and message.metadata.group_id == str(trip):
            raise OSError("the disk is gone")
        return call_next(message, context)

    settings = {"mods": [lost], "policy": ON_TOTALS, "out": tmp_path, "min_sites": 3, "expected_sites": list(SITES)}
    if trip == 1:
        assert [site["name"] for site in study_on(SITES, OneShotSGD(), **settings).report["absent"]] == ["leeds"]
        return
    with pytest.raises(RunError, match=r"(?s)'leeds'.*the difference of two totals"):
        study_on(SITES, OneShotSGD(), **settings)
    lines = audit_lines(tmp_path / "bern")
    assert len(lines) == trip


def test_a_site_masks_only_with_the_keys_that_it_lists_and_needs_a_folder(tmp_path):
    known = [
        site["key_fingerprint"]
        for site in study_on(SITES, OneShotSGD(), policy=ON_TOTALS, out=tmp_path).report["sites"]
    ]
    assert study_on(SITES, OneShotSGD(), policy=replace(ON_TOTALS, mask_with=known), out=tmp_path).report["masked"]
    (tmp_path / "oslo" / "site-key.json").unlink()
    with pytest.raises(RunError, match=r"mask-with.*key of site 'oslo'"):
        study_on(SITES, OneShotSGD(), policy=replace(ON_TOTALS, mask_with=known), out=tmp_path)
    with pytest.raises(InputError, match="out="):
        study_on(SITES, OneShotSGD(), masked=True)


def mixed(sites, requiring, out, others=None, **settings):
    """The report, and the totals of the columns if any were taken."""
    apps, totals = {}, {}
    for site, rows in sites.items():
        policy = ON_TOTALS if site in requiring else others or Policy()
        apps[site] = add_handlers(ClientApp(), lambda context, rows=rows: rows, out=out / site, policy=policy)

    def route(message, context):
        reply = apps[context.node_config["site"]](message, context)
        for part in wire.unbundle(reply.content) if reply.has_content() else ():
            if "value_counts" in part["arrays"]:
                for name, array in part["arrays"].items():
                    totals[name] = totals.get(name, 0) + array.numpy().astype(np.int64)
        return reply

    with task_identity():
        grid = EmbeddedGrid(route, [{"site": site} for site in sites])
        report = run_study(grid, NewtonLogistic(), label="label", expected_sites=len(sites), **settings).report
    return report, {name: ring.values_of(limbs)[:-2] for name, limbs in totals.items()}


def test_one_sites_policy_masks_the_study_and_is_in_no_total_with_known_parts(tmp_path):
    sites = {site: rows.dropna() for site, rows in SITES.items()}
    report, totals = mixed(sites, ["pisa"], tmp_path, holdout=0.3)
    assert report["masked"] and not totals and "added nothing to the columns' means" in report["warnings"][-1]
    plain = study_on(sites, NewtonLogistic()).report["coefficients"]
    np.testing.assert_allclose(
        *([term["estimate"] for term in one] for one in (report["coefficients"], plain)), atol=1e-7
    )
    for masked in (False, True):  # the others' small counts are withheld, so it has none to hide among
        with pytest.raises(RunError, match=r"'pisa'.*min-rows"):
            mixed(sites | {"pisa": sites["pisa"][:4]}, ["pisa"], tmp_path, masked=masked)


def test_a_line_of_the_folds_comes_from_every_site_or_from_none(tmp_path):
    sites = SITES | {"bern": SITES["bern"].assign(dose=SITES["bern"]["dose"].dropna()[:11])}
    report, totals = mixed(sites, ["leeds", "oslo", "pisa"], tmp_path, Policy(min_sites_in_total=2), cv=3)
    counts = totals["value_counts"].reshape(4, 2)  # of age and dose, in all and by fold
    assert report["masked"] and counts[:, 0].all() and not counts[1:, 1].any() and not totals["class_rows"][2:].any()
    with pytest.raises(RunError, match=r"'bern'.*min-group-rows"):
        mixed(
            SITES | {"bern": SITES["bern"].assign(ward=["east"] * 305 + ["west"] * 2)},
            ["leeds", "oslo", "pisa"],
            tmp_path,
        )
