"""Each site serves its share of the table as (X, y), and sends coefficients only in masked form."""

import numpy as np
from flwr.app import Context
from flwr.clientapp import ClientApp
from sklearn.datasets import load_breast_cancer

from dsml_flower.clients import add_handlers, secure_average_mod


def load_data(context: Context) -> tuple[np.ndarray, np.ndarray]:
    X, y = load_breast_cancer(return_X_y=True)
    site, sites = int(context.node_config["partition-id"]), int(context.node_config["num-partitions"])
    return X[site:450:sites], y[site:450:sites]  # the rest are the server's test rows


app = ClientApp(mods=[secure_average_mod])
add_handlers(app, load_data)
