"""The peer of `dsml-flower demo` in whole_jobs.py: the same digits and sites, the usual Flower way."""

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

SITES = 3
client, server = ClientApp(), ServerApp()


@client.train()
def train(message: Message, context: Context) -> Message:
    X, y = load_digits(return_X_y=True)
    own = slice(2 * int(context.node_config["partition-id"]), None, 2 * SITES)
    model = LogisticRegression(warm_start=True)
    model.coef_, model.intercept_ = message.content.array_records["arrays"].to_numpy_ndarrays()
    model.fit(X[own] / 16, y[own])
    arrays, metrics = ArrayRecord([model.coef_, model.intercept_]), MetricRecord({"num-examples": len(y[own])})
    return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    strategy = FedAvg(fraction_evaluate=0, min_train_nodes=SITES, min_available_nodes=SITES)
    coef, intercept = strategy.start(grid, ArrayRecord([np.zeros((10, 64)), np.zeros(10)])).arrays.to_numpy_ndarrays()
    X, y = load_digits(return_X_y=True)
    print(f"Test accuracy: {np.mean((X[1::2] / 16 @ coef.T + intercept).argmax(axis=1) == y[1::2]):.2%}")


if __name__ == "__main__":
    run_simulation(server, client, SITES)
