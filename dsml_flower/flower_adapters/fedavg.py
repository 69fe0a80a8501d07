"""Flower's own FedAvg on our SGD, which `compare` sets the strategies against."""

from collections.abc import Mapping

from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg

from dsml_flower.engines.grid.internals import task_identity
from dsml_flower.engines.local.embedded import EmbeddedGrid
from dsml_flower.flower_adapters import stock
from dsml_flower.flower_adapters.strategy import zero_start
from dsml_flower.methods.sgd.messages import SGDSettings
from dsml_flower.models.linear import Logistic
from dsml_flower.protocol import wire
from dsml_flower.site.site import Rows
from dsml_flower.trainers.sgd import run_sgd

ROUNDS = 10


def fedavg(sites: Mapping[str, Rows], settings: SGDSettings) -> tuple[Logistic, int]:
    """Return FedAvg's model, and the bytes that the sites sent. The settings' epochs are spread over its rounds."""
    app = ClientApp()
    reply_sizes = []

    @app.train()
    def train(message: Message, context: Context) -> Message:
        """Run one round's SGD at a site, from the common coefficients."""
        rows = sites[str(context.node_config["site"])]
        arrays, config = stock.read_instruction(message.content)
        coef = run_sgd(
            rows.X,
            rows.y,
            arrays["coef"].numpy(),
            learning_rate=settings.learning_rate,
            epochs=max(1, settings.epochs // ROUNDS),
            l2=settings.l2,
            weights=rows.weights,
            seed=(settings.seed, int(str(config["server-round"])), context.node_id),
        )
        content = stock.answer({stock.EXAMPLES: float(rows.frequency_weights.sum())}, wire.to_record({"coef": coef}))
        reply_sizes.append(wire.size_of(content))
        return Message(content, reply_to=message)

    schema = next(iter(sites.values())).schema
    n_sites = len(sites)
    strategy = FedAvg(fraction_evaluate=0, min_train_nodes=n_sites, min_available_nodes=n_sites)
    with task_identity():
        result = strategy.start(EmbeddedGrid(app, [{"site": site} for site in sites]), zero_start(schema), ROUNDS)
    return Logistic(result.arrays["coef"].numpy()), sum(reply_sizes)
