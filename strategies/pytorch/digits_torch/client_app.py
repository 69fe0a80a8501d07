"""An ordinary Flower client. It would work under FedAvg as it is."""

from typing import Any

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from digits_torch.task import TRAINING_ROWS, accuracy, load_rows, make_network

app = ClientApp()


def unpack(message: Message, context: Context) -> tuple[torch.nn.Module, torch.Tensor, torch.Tensor]:
    network = make_network()
    network.load_state_dict(message.content.array_records["arrays"].to_torch_state_dict())
    site, sites = int(context.node_config["partition-id"]), int(context.node_config["num-partitions"])
    return network, *load_rows(slice(site, TRAINING_ROWS, sites))


@app.train()
def train(message: Message, context: Context) -> Message:
    network, X, y = unpack(message, context)
    optimiser = torch.optim.SGD(network.parameters(), lr=0.05, momentum=0.9)
    shuffle = torch.Generator().manual_seed(0)
    config: Any = message.content.config_records["config"]
    for _ in range(config["epochs"]):
        for batch in torch.randperm(len(y), generator=shuffle).tensor_split(max(1, len(y) // 32)):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(network(X[batch]), y[batch]).backward()
            optimiser.step()
    arrays, metrics = ArrayRecord(network.state_dict()), MetricRecord({"num-examples": len(y)})
    return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    network, X, y = unpack(message, context)
    metrics = MetricRecord({"num-examples": len(y), "accuracy": accuracy(network, X, y)})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)
