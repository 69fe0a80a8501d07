"""Each site serves its share of the digits as a data frame."""

import pandas as pd
from flwr.app import Context
from flwr.clientapp import ClientApp
from sklearn.datasets import load_digits

from dsml_flower.clients import Policy, add_handlers


def load_data(context: Context) -> pd.DataFrame:
    site, sites = int(context.node_config["partition-id"]), int(context.node_config["num-partitions"])
    return load_digits(as_frame=True).frame.iloc[:1500].iloc[site::sites]  # the rest are the server's test rows


app = ClientApp()
# Support vectors are training rows. DSVM(row_free=True) needs no such consent.
add_handlers(app, load_data, policy=Policy(allow_rows=True))
