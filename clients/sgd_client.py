"""A ClientApp around `SGDLogistic`, for `OneShotSGD`, `DSVM` or Flower's own `FedAvg`. Copy it and change `load_data`.

Coefficients, the number of rows and the scores leave the site. To try it: python clients/sgd_client.py
"""

from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from scipy.special import log_softmax
from sklearn.datasets import load_digits

from dsml_flower.trainers import SGDLogistic

CLASSES = np.arange(10)  # of all sites, sorted: this one may lack some

app = ClientApp()


def load_data(context: Context) -> tuple[np.ndarray, np.ndarray]:
    """Every site must have the same columns, in the same order and on the same scale."""
    X, y = load_digits(return_X_y=True)
    ours = slice(int(context.node_config["partition-id"]), None, int(context.node_config["num-partitions"]))
    return X[ours] / 16, y[ours]


@app.train()
def train(message: Message, context: Context) -> Message:
    X, y = load_data(context)
    arrays = message.content.array_records["arrays"]
    config: Any = message.content.config_records["config"]
    model = SGDLogistic(
        learning_rate=config.get("learning-rate", 0.01),
        epochs=config.get("epochs", 20),
        random_state=config["server-round"],
        start=arrays["coef"].numpy() if arrays else None,  # zeros, so that all sites start alike
        classes=CLASSES,
    ).fit(X, y)
    trained = ArrayRecord({"coef": Array(np.column_stack([model.coef_, model.intercept_]))})
    return Message(RecordDict({"arrays": trained, "metrics": MetricRecord({"num-examples": len(y)})}), reply_to=message)


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    X, y = load_data(context)
    coef = message.content.array_records["arrays"]["coef"].numpy()
    scores = X @ coef[:, :-1].T + coef[:, -1]
    if len(CLASSES) == 2:  # one row of coefficients, for the second class
        scores = np.column_stack([np.zeros(len(y)), scores])
    metrics: dict[str, Any] = {
        "num-examples": len(y),
        "accuracy": float(np.mean(CLASSES[scores.argmax(axis=1)] == y)),
        "loss": float(-log_softmax(scores, axis=1)[np.arange(len(y)), np.searchsorted(CLASSES, y)].mean()),
    }
    return Message(RecordDict({"metrics": MetricRecord(metrics)}), reply_to=message)


if __name__ == "__main__":
    from flwr.serverapp import ServerApp
    from flwr.simulation import run_simulation

    from dsml_flower.strategies import OneShotSGD

    server = ServerApp()
    server.main()(lambda grid, context: print(OneShotSGD(expected_sites=3).start(grid)))
    run_simulation(server, app, num_supernodes=3)
