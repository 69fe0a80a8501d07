"""Under a site's own rules, plain SGD's coefficients tell nothing of a value that only a few of its patients have."""

import numpy as np
import pandas as pd
import pytest
from kit.policies import ON_TOTALS
from kit.running import study_on

from dsml_flower import simulate
from dsml_flower.clients import Policy
from dsml_flower.strategies import OneShotSGD
from dsml_flower.support.errors import RunError

NOTE = "trains as if"


def clinic(seed, rows=120):
    random = np.random.default_rng(seed)
    place = np.arange(rows)
    return pd.DataFrame(
        {
            "age": random.normal(60, 10, rows).round(1),
            "ward": np.array(["east", "east", "west", "burns"])[place % 4],
            "hiv": 1.0 * (place % 5 == 1),
            "sex": np.where(place % 3 == 0, "f", "m"),
            "label": random.choice(["no", "yes"], rows),
            "id": place + 1000 * seed,
        }
    )


def sent_by_bern(bern, formula, policy=None, **settings):
    """Its coefficients, for the columns' own units, since the shared scaling follows the sites' means."""
    sent = []

    def watch(message, context, call_next):
        reply = call_next(message, context)
        if context.node_config["site"] == "bern" and message.metadata.message_type.startswith("train"):
            sent.append(reply.content["arrays"]["coef"].numpy()[0])
        return reply

    sites = {"bern": bern, "leeds": clinic(1), "oslo": clinic(2)}
    run = study_on(sites, OneShotSGD(), mods=[watch], policy=policy or Policy(), formula=formula, **settings)
    design = run.model._schema.design
    return dict(zip([*design.names, "intercept"], sent[0], strict=True)), design


def without_burns():
    bern = clinic(0)
    return bern.assign(ward=bern["ward"].replace("burns", "west").mask(bern.index < 20, "east"))


@pytest.mark.parametrize("patients", [1, 4])
@pytest.mark.parametrize("value", ["burns", "named nowhere", None])
def test_a_few_patients_with_a_level_look_like_none(patients, value):
    bern = without_burns()
    of_none, _ = sent_by_bern(bern, "label ~ age + ward", complete_cases=False)
    bern.loc[: patients - 1, "ward"] = value
    of_few, _ = sent_by_bern(bern, "label ~ age + ward", complete_cases=False)
    assert of_few == dict.fromkeys(of_few, 0) | of_none


def test_enough_patients_keep_their_level_and_visits_are_not_patients():
    bern = without_burns()
    bern.loc[:4, "ward"] = "burns"
    assert sent_by_bern(bern, "label ~ age + ward", group="id")[0]["ward=burns"] != 0
    bern.loc[:4, "id"] = 0
    assert sent_by_bern(bern, "label ~ age + ward", group="id")[0]["ward=burns"] == 0


@pytest.mark.parametrize("value", [1.0, np.nan])
def test_a_number_in_which_one_patient_stands_apart_adds_nothing_to_the_intercept(value):
    bern = clinic(0).assign(hiv=[value, *[0.0] * 119])
    coefficients, design = sent_by_bern(bern, "label ~ age + hiv", complete_cases=False)
    hiv = design.feature("hiv")
    assert coefficients["hiv"] == pytest.approx(-hiv.mean / hiv.scale * coefficients["intercept"], abs=1e-12)


def test_the_only_patient_in_a_cell_of_an_interaction_is_not_trained_on():
    bern = clinic(0)
    in_the_cell = bern.index[(bern["ward"] == "burns") & (bern["sex"] == "f")]
    bern.loc[in_the_cell[1:], "sex"] = "m"
    sent = []
    for label in ("no", "yes"):
        bern.loc[in_the_cell[0], "label"] = label
        sent.append(sent_by_bern(bern, "label ~ ward * sex")[0])
    assert sent[0] == sent[1]


def test_a_site_refuses_to_go_without_many_of_its_patients_and_names_the_term():
    sites = {name: clinic(seed, rows=20) for seed, name in enumerate("abc")}
    with pytest.raises(RunError, match=r"(?s)min-group-rows.*'ward:sex'.*leave the term out.*min-sites-in-total"):
        simulate(OneShotSGD(), sites, formula="label ~ age + ward * sex", policy=Policy())
    assert simulate(OneShotSGD(), sites, formula="label ~ age + ward + sex", policy=Policy()).model


@pytest.mark.parametrize("of_the_commonest", [0, 8])
def test_a_site_refuses_to_give_most_of_its_patients_another_level(of_the_commonest):
    wards = np.array(list("abcde"))
    sites = {name: clinic(seed).assign(ward=wards[np.arange(120) % 5]) for seed, name in enumerate("ab")}
    sites["c"] = clinic(2, rows=16 + of_the_commonest).assign(ward=[*"bcde" * 4, *"a" * of_the_commonest])
    with pytest.raises(RunError, match="In 'ward', most of them have a value that fewer"):
        simulate(OneShotSGD(), sites, formula="label ~ age + ward", policy=Policy())


@pytest.mark.parametrize(("policy", "is_noted"), [(None, False), (ON_TOTALS, False), (Policy(), True)])
def test_the_report_says_so_whether_or_not_a_value_is_rare(policy, is_noted):
    sites = {name: clinic(seed) for seed, name in enumerate("abc")}
    run = simulate(OneShotSGD(), sites, formula="label ~ age + ward", policy=policy)
    assert any(NOTE in note for note in run.report["notes"]) == is_noted
