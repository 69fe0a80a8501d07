"""What the default strategy's edges, losses and cluster means give of a planted patient."""

import numpy as np
import pandas as pd
import pytest
from kit.cells import find
from kit.policies import MASKED_ON_TOTALS

from dsml_flower import simulate
from dsml_flower.methods.svm.landmark.messages import Cluster
from dsml_flower.protocol.sites import Federation

N_ROWS = 240


def patients():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(N_ROWS, 3)), columns=["a", "b", "c"])
    return table.assign(
        dose=random.choice([10, 20, 40], N_ROWS), y=random.integers(0, 2, N_ROWS), site=np.arange(N_ROWS) % 3
    )


@pytest.mark.slow
@pytest.mark.parametrize("lone_dose", [13, 17, 37])
def test_a_lone_value_between_two_common_ones_moves_no_edge(lone_dose):
    table = patients()[["dose", "y", "site"]]
    table.loc[0, "dose"] = lone_dose
    cuts, _, _ = find(table, site_column="site", **MASKED_ON_TOTALS).whole.column("dose")
    assert cuts.edges.tolist() == [10, 20]


@pytest.mark.slow
def test_no_reported_loss_less_the_variance_leaves_the_outlier():
    table = patients()
    table["y"] = (3 * table["a"] + table["b"]).round()
    table.loc[0, "y"] = 87
    run = simulate("additive", table, label="y", family="gaussian", site_column="site", **MASKED_ON_TOTALS)
    of_the_others = np.square(table["y"] - table["y"].mean())[1:].sum()
    assert 2 * max(run.report["convergence"]["values"]) < of_the_others


@pytest.mark.slow
def test_no_two_cluster_means_differ_by_a_row(monkeypatch):
    """Without the noise, these two studies give several patients' rows."""
    sums = []
    ask = Federation.ask

    def note(sites, requests):
        replies = ask(sites, requests)
        if isinstance(requests, dict) and isinstance(requests["0"], Cluster):
            first = sites.design.feature("a")
            for reply in replies.values():
                sums.extend(reply.counts * (first.mean + first.scale * reply.means[:, 0]))
        return replies

    monkeypatch.setattr(Federation, "ask", note)
    table = patients()
    for dropped in ([], ["c"]):
        simulate("landmark-svm", table.drop(columns=dropped), label="y", site_column="site", **MASKED_ON_TOTALS)
    differences = np.subtract.outer(sums, sums).ravel()
    assert len(sums) > 60
    assert np.abs(differences[:, None] - table["a"].to_numpy()).min() > 1e-10
