"""A ClientApp around `OvoSVM`, for `DSVM`. Copy it and change `load_data`.

THE MODEL HOLDS TRAINING ROWS. Its support vectors are rows of this site, and DSVM sends them to the server and to
every other site. No policy checks them here, as one does under `add_handlers`. To try it: python clients/svm_client.py
"""

from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from sklearn.datasets import load_digits

from dsml_flower.trainers import OvoSVM

app = ClientApp()


def load_data(context: Context) -> tuple[np.ndarray, np.ndarray]:
    """Every site must have the same columns, in the same order and on the same scale."""
    X, y = load_digits(return_X_y=True)
    ours = slice(int(context.node_config["partition-id"]), None, int(context.node_config["num-partitions"]))
    return X[ours] / 16, y[ours]


@app.train()
def train(message: Message, context: Context) -> Message:
    X, y = load_data(context)
    config: Any = message.content.config_records["config"]
    arrays = OvoSVM(C=config.get("C", 10.0), gamma=config.get("gamma", "scale")).fit(X, y).to_arrays()
    trained = ArrayRecord({name: Array(array) for name, array in arrays.items()})
    metrics = MetricRecord({"num-examples": len(y), "rows-disclosed": len(arrays["vectors"])})
    return Message(RecordDict({"arrays": trained, "metrics": metrics}), reply_to=message)


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    X, y = load_data(context)
    model = OvoSVM.from_arrays({name: array.numpy() for name, array in message.content.array_records["arrays"].items()})
    metrics = MetricRecord({"num-examples": len(y), "accuracy": float(model.score(X, y))})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)


if __name__ == "__main__":
    from flwr.serverapp import ServerApp
    from flwr.simulation import run_simulation

    from dsml_flower.strategies import DSVM

    server = ServerApp()
    server.main()(lambda grid, context: print(DSVM(expected_sites=3).start(grid)))
    run_simulation(server, app, num_supernodes=3)
