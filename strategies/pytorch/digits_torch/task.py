"""The network and the data."""

import torch
from sklearn.datasets import load_digits
from torch import nn

TRAINING_ROWS = 1500  # the rest are the server's test rows


def make_network() -> nn.Module:
    return nn.Sequential(nn.Linear(64, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Linear(64, 10))


def load_rows(rows: slice) -> tuple[torch.Tensor, torch.Tensor]:
    X, y = load_digits(return_X_y=True)
    return torch.tensor(X[rows] / 16, dtype=torch.float32), torch.tensor(y[rows])


@torch.no_grad()
def accuracy(network: nn.Module, X: torch.Tensor, y: torch.Tensor) -> float:
    return (network.eval()(X).argmax(dim=1) == y).float().mean().item()
