"""An ordinary `server_fn`, but for the strategy."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from flwr.app import Context
from flwr.common import ndarrays_to_parameters
from flwr.server import ServerAppComponents, ServerConfig
from flwr.serverapp import ServerApp
from sklearn.datasets import load_digits

from dsml_flower.strategies import DSVM, as_legacy


def server_fn(context: Context) -> ServerAppComponents:
    config = context.run_config
    X, y = load_digits(return_X_y=True)

    def test_and_save(server_round: int, arrays: list[np.ndarray], _: Any) -> tuple[float, dict[str, Any]] | None:
        """Flower discards a legacy run's model, so this is the place to keep it."""
        if strategy.result is None:  # round 0
            return None
        coef, intercept = arrays
        accuracy = float(np.mean((X[1500:] / 16 @ coef.T + intercept).argmax(axis=1) == y[1500:]))
        summary = {"sites": strategy.result.sites, "winner": strategy.result.winner, "test_accuracy": accuracy}
        out = Path(str(config["out"]))
        out.mkdir(parents=True, exist_ok=True)
        np.savez(out / "model.npz", coef=coef, intercept=intercept)
        (out / "result.json").write_text(json.dumps(summary))
        print(f"Test accuracy: {accuracy:.3f}")
        return 1 - accuracy, {"accuracy": accuracy}

    strategy = as_legacy(
        DSVM(expected_sites=int(config["sites"])),
        initial_parameters=ndarrays_to_parameters([np.zeros((10, 64)), np.zeros(10)]),
        on_fit_config_fn=lambda server_round: {"C": config["C"]},
        evaluate_fn=test_and_save,
    )
    return ServerAppComponents(strategy=strategy, config=ServerConfig(num_rounds=1))


app = ServerApp(server_fn=server_fn)
