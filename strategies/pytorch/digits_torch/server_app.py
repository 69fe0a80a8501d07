"""An ordinary Flower server, but for the strategy."""

import json
from pathlib import Path

import torch
from flwr.app import ArrayRecord, ConfigRecord, Context
from flwr.serverapp import Grid, ServerApp

from digits_torch.task import TRAINING_ROWS, accuracy, load_rows, make_network
from dsml_flower.strategies import DSVM, OneShotSGD

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    torch.manual_seed(0)
    network = make_network()
    strategy = {"one-shot-sgd": OneShotSGD, "dsvm": DSVM}[str(config["strategy"])](expected_sites=int(config["sites"]))
    result = strategy.start(
        grid, ArrayRecord(network.state_dict()), train_config=ConfigRecord({"epochs": config["epochs"]})
    )

    network.load_state_dict(result.arrays.to_torch_state_dict())
    summary = {"sites": result.sites, "test_accuracy": accuracy(network, *load_rows(slice(TRAINING_ROWS, None)))}
    out = Path(str(config["out"]))
    out.mkdir(parents=True, exist_ok=True)
    torch.save(network.state_dict(), out / "model.pt")
    (out / "result.json").write_text(json.dumps(summary))
    print(f"Test accuracy: {summary['test_accuracy']:.3f}")
