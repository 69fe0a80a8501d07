"""Absolute risks from a model that is stratified by sites whose hazards, patients and follow-up differ."""

import numpy as np
import pandas as pd
import pytest
from kit.effects import effects_of
from kit.followed import fit

TIMES = [0.5, 1, 2]

pytestmark = pytest.mark.filterwarnings("ignore:The risks at")


def unlike_sites(n_rows=1500, n_sites=3, shift=-1.0):
    """The highest hazard is four times the lowest, and `shift` sets how x differs along with it."""
    random = np.random.default_rng(0)
    site = np.arange(n_rows) % n_sites
    level = np.linspace(-1, 1, n_sites)[site]
    x = random.normal(size=n_rows) + shift * level
    z = random.binomial(1, 0.5 + 0.3 * level)
    lived = random.exponential(np.exp(0.5 * z - 0.7 * x - 0.7 * level))
    followed = random.uniform(0, 5, n_rows)
    columns = {"x": x, "z": z, "time": np.minimum(lived, followed), "status": 1 * (lived < followed), "family": 0}
    return pd.DataFrame({"site": [f"s{number}" for number in site], **columns})


def kaplan_meier_risks(rows):
    ordered = rows.sort_values("time")
    survival = np.cumprod(1 - ordered["status"].to_numpy() / np.arange(len(rows), 0, -1))
    return 1 - survival[np.searchsorted(ordered["time"], TIMES) - 1]


def closed_early(rows, is_closed, time):
    is_cut = is_closed & (rows["time"] > time)
    return rows.assign(time=rows["time"].mask(is_cut, time), status=rows["status"].mask(is_cut, 0))


@pytest.mark.parametrize(
    "sites", [{}, *(pytest.param(sites, marks=pytest.mark.slow) for sites in ({"shift": 1}, {"n_sites": 30}))]
)
def test_the_mean_predicted_risk_is_kaplan_and_meiers(sites):
    rows = unlike_sites(**sites)
    risks = fit(rows).model.predict(rows, times=TIMES)
    np.testing.assert_allclose(risks.mean(), kaplan_meier_risks(rows), atol=0.012)


@pytest.mark.slow
def test_a_small_site_that_closes_early_borrows_and_a_large_one_leaves_later_risks_unknown():
    rows = unlike_sites()
    rows.loc[rows.index[rows["site"] == "s1"][:60], "site"] = "small"

    def risks(rows):
        return effects_of(fit(rows, effect="z", times=TIMES)).estimate.to_numpy(float)

    whole = risks(rows)
    np.testing.assert_allclose(risks(closed_early(rows, rows["site"] == "small", 0.3)), whole, atol=0.01)
    cut_short = risks(closed_early(rows, rows["site"] == "s0", 0.7))
    np.testing.assert_allclose(cut_short[:2], whole[:2], atol=0.02)  # The estimates have lost events.
    assert np.isnan(cut_short[4:]).all()


@pytest.mark.slow
def test_tiny_sites_and_one_without_events_count_for_their_patients():
    rows = unlike_sites()
    whole = effects_of(fit(rows, effect="z", times=[1]))
    healthy = rows[:150].assign(site="healthy", status=0, time=3.0)
    tiny = pd.concat([rows[:2].assign(site="tiny"), rows[:1].assign(site="empty", x=np.nan)])
    joined = effects_of(fit(pd.concat([rows, healthy, tiny]), effect="z", times=[1]))
    np.testing.assert_allclose(joined.estimate, whole.estimate * len(rows) / (len(rows) + len(healthy)), atol=0.003)
