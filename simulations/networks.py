"""Where one average of neural networks works, and where it does not. Needs the torch extra.

    python simulations/networks.py [--seeds 3]

Four sites share three quarters of scikit-learn's digits, and the rest is the test set.
"""

import argparse
import logging
from typing import Any

import numpy as np
import torch
from flwr.app import ArrayRecord, Context, Message
from flwr.clientapp import ClientApp
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

from dsml_flower.clients import add_torch_handlers
from dsml_flower.engines.grid.internals import task_identity
from dsml_flower.engines.local.embedded import EmbeddedGrid
from dsml_flower.strategies import DSVM, OneShotSGD

SITES, ROUNDS, EPOCHS = 4, 5, (5, 50)
Rows = tuple[np.ndarray, np.ndarray]


def network() -> nn.Module:
    return nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))


def deal(X: np.ndarray, y: np.ndarray, skew: float | None, seed: int) -> list[Rows]:
    """Even parts; or each class shared out by a draw from Dirichlet(skew), until no site is nearly empty."""
    random = np.random.default_rng(seed)
    while True:
        shares = np.full((10, SITES), 1 / SITES) if skew is None else random.dirichlet([skew] * SITES, 10)
        owners = np.array([random.choice(SITES, p=shares[label]) for label in y])
        if np.bincount(owners, minlength=SITES).min() >= 32:
            return [(X[owners == site], y[owners == site]) for site in range(SITES)]


def own_start(message: Message, context: Context, call_next: Any) -> Message:
    """A mod that ignores the server's weights, as a client does that builds its own network."""
    if message.metadata.message_type == "train":
        message.content["arrays"] = context.state["start"]
    return call_next(message, context)


def accuracy(strategy: Any, sites: list[Rows], test: Rows, epochs: int, seed: int, common: bool = True) -> float:
    app = ClientApp(mods=[] if common else [own_start])
    add_torch_handlers(app, network, lambda context: sites[int(context.node_config["at"])], epochs=epochs, seed=seed)
    grid = EmbeddedGrid(app, [{"at": at} for at in range(len(sites))])
    torch.manual_seed(seed)
    model = network()
    for context in grid.contexts.values():
        context.state["start"] = ArrayRecord(network().state_dict())
    with task_identity():
        result = strategy.set_params(expected_sites=len(sites)).start(grid, ArrayRecord(model.state_dict()))
    model.load_state_dict(result.arrays.to_torch_state_dict())
    return float(np.mean(model(torch.tensor(test[0]).float()).argmax(dim=1).numpy() == test[1]))


def measure(skew: float | None, epochs: int, seed: int) -> dict[str, float]:
    X, y = load_digits(return_X_y=True)
    X, X_test, y, y_test = train_test_split(X / 16, y, stratify=y, random_state=seed)
    sites, test = deal(X, y, skew, seed), (X_test, y_test)
    return {
        "Pooled": accuracy(OneShotSGD(), [(X, y)], test, epochs, seed),
        "One average": accuracy(OneShotSGD(), sites, test, epochs, seed),
        "One average, own starts": accuracy(OneShotSGD(), sites, test, epochs, seed, common=False),
        f"{ROUNDS} averages": accuracy(OneShotSGD(rounds=ROUNDS), sites, test, epochs // ROUNDS, seed),
        "DSVM's winner": accuracy(DSVM(), sites, test, epochs, seed),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=3, help="repeats, each with its own split and start")
    seeds = range(max(1, parser.parse_args().seeds))
    logging.getLogger("flwr").setLevel(logging.WARNING)
    torch.set_num_threads(1)
    for at, (skew, epochs) in enumerate((skew, epochs) for skew in (None, 0.1) for epochs in EPOCHS):
        runs = [measure(skew, epochs, seed) for seed in seeds]
        if not at:
            print(f"| Sites | Epochs | {' | '.join(runs[0])} |\n{'|---' * (len(runs[0]) + 2)}|")
        columns = 100 * np.array([list(run.values()) for run in runs]).T
        cells = [f"{column.mean():.1f} ({column.min():.0f}-{column.max():.0f})" for column in columns]
        print(f"| {'even' if skew is None else 'skewed'} | {epochs} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
