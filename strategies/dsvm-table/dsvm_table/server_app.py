"""Agree the columns, hold the vote, and deliver the winner."""

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp
from sklearn.datasets import load_digits

from dsml_flower import run_study
from dsml_flower.strategies import DSVM

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    run = run_study(grid, DSVM(C=float(config["C"])), label="target", expected_sites=int(config["sites"]))
    run.save(str(config["out"]))
    test = load_digits(as_frame=True).frame.iloc[1500:]
    print(run)
    print(f"Test accuracy: {(run.model.predict(test) == test['target']).mean():.3f}")
