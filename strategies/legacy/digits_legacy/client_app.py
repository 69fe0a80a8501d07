"""An ordinary NumPyClient around scikit-learn's logistic regression."""

from typing import Any

import numpy as np
from flwr.app import Context
from flwr.client import Client, NumPyClient
from flwr.clientapp import ClientApp
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression


class DigitsClient(NumPyClient):
    def __init__(self, site: int, sites: int) -> None:
        X, y = load_digits(return_X_y=True)
        self.X, self.y = X[site:1500:sites] / 16, y[site:1500:sites]  # the rest are the server's test rows

    def fit(self, parameters: list[np.ndarray], config: dict[str, Any]) -> tuple[list[np.ndarray], int, dict[str, Any]]:
        model = LogisticRegression(C=config["C"], max_iter=500).fit(self.X, self.y)
        return [model.coef_, model.intercept_], len(self.y), {}

    def evaluate(self, parameters: list[np.ndarray], config: dict[str, Any]) -> tuple[float, int, dict[str, Any]]:
        coef, intercept = parameters
        accuracy = float(np.mean((self.X @ coef.T + intercept).argmax(axis=1) == self.y))
        return 1 - accuracy, len(self.y), {"accuracy": accuracy}


def client_fn(context: Context) -> Client:
    config = context.node_config
    return DigitsClient(int(config["partition-id"]), int(config["num-partitions"])).to_client()


app = ClientApp(client_fn=client_fn)
