"""Agree the columns, average once under SecAgg+, and deliver the model."""

from flwr.app import Context
from flwr.server.workflow import SecAggPlusWorkflow
from flwr.serverapp import Grid, ServerApp
from sklearn.datasets import load_breast_cancer

from dsml_flower import run_study
from dsml_flower.strategies import OneShotSGD

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    secagg = SecAggPlusWorkflow(num_shares=3, reconstruction_threshold=2)
    run = run_study(grid, OneShotSGD(epochs=int(config["epochs"]), secagg=secagg), expected_sites=int(config["sites"]))
    run.save(str(config["out"]))
    X, y = load_breast_cancer(return_X_y=True)
    print(run)
    print(f"Test accuracy: {(run.model.predict(X[450:]) == y[450:]).mean():.3f}")
