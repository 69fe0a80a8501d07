"""An even `num_shares` below the number of sites, on which Flower's own mod raises IndexError."""

import numpy as np
import pytest
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters
from flwr.server import LegacyContext, ServerConfig
from flwr.server.strategy import FedAvg
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from kit.stock_clients import WireGrid, reply, server_context, zeros

from dsml_flower.clients import secure_average_mod
from dsml_flower.strategies import OneShotSGD, as_legacy

pytestmark = pytest.mark.usefixtures("in_a_run")
FIVE = list("abcde")
START = ndarrays_to_parameters([np.zeros(2)])


class Ones(NumPyClient):
    def fit(self, parameters, config):
        return [np.ones(2)], 500, {}


def in_workflow(strategy):
    grid = WireGrid(ClientApp(client_fn=lambda context: Ones().to_client(), mods=[secure_average_mod]), FIVE)
    context = LegacyContext(server_context(), ServerConfig(num_rounds=1), strategy)
    DefaultWorkflow(fit_workflow=SecAggPlusWorkflow(4, 2))(grid, context)
    return strategy


def test_one_more_share_is_made_and_the_callers_workflow_stays(caplog):
    app, workflow = ClientApp(mods=[secure_average_mod]), SecAggPlusWorkflow(4, 2)
    app.train()(lambda message, context: reply(message, {"num-examples": 500}, message.content["arrays"]))
    result = OneShotSGD(secagg=workflow, expected_sites=5).start(WireGrid(app, FIVE), zeros())
    np.testing.assert_allclose(result.arrays["w"].numpy(), 0, atol=1e-3)
    assert (result.sites, workflow.num_shares, "it uses 5, not 4" in caplog.text) == (FIVE, 4, True)


def test_so_it_is_in_the_users_own_workflow():
    result = in_workflow(as_legacy(OneShotSGD(expected_sites=5), initial_parameters=START)).result
    np.testing.assert_allclose(result.arrays.to_numpy_ndarrays(), 1, atol=1e-3)


def test_under_another_strategy_the_site_names_the_cause(caplog):
    in_workflow(FedAvg(initial_parameters=START, min_available_clients=5, min_fit_clients=5, fraction_evaluate=0))
    assert "Give the workflow an odd num_shares" in caplog.text
