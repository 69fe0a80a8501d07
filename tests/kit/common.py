"""Small tables, and ways to run the product, that many tests share."""

import contextlib
import io
from types import SimpleNamespace

import numpy as np
import pandas as pd
from flwr.clientapp import ClientApp

from dsml_flower import run_study
from dsml_flower.cli import main
from dsml_flower.clients import Policy, add_handlers
from dsml_flower.engines.grid.internals import task_identity
from dsml_flower.engines.local.embedded import EmbeddedGrid


def patients(rows=120, seed=0, classes=("no", "yes")):
    """Numbers, a category and missing values, with a label that depends on them."""
    random = np.random.default_rng(seed)
    age, dose = random.normal(60, 10, rows).round(1), random.normal(0, 1, rows).round(3)
    ward = random.choice(["east", "north", "west"], rows)
    risk = (age - 60) / 10 - dose + (ward == "west") + random.logistic(0, 0.6, rows)
    label = np.array(classes)[np.searchsorted(np.linspace(-2, 2.5, len(classes) + 1)[1:-1], risk)]
    return pd.DataFrame(
        {"age": age, "dose": np.where(random.random(rows) < 0.05, np.nan, dose), "ward": ward, "label": label}
    )


def hospitals(sizes=(120, 90, 150), **how):
    return {
        name: patients(rows, seed, **how)
        for seed, (name, rows) in enumerate(zip(("bern", "leeds", "oslo", "pisa"), sizes, strict=False))
    }


def write_sites(folder, sites):
    for name, frame in sites.items():
        frame.to_csv(folder / f"{name}.csv", index=False)
    return [folder / f"{name}.csv" for name in sites]


def command(*arguments):
    """Run `dsml-flower` in this process."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    status = 0
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
    return SimpleNamespace(status=status, out=out.buffer.getvalue().decode(), err=err.buffer.getvalue().decode())


def study_on(sites, strategy, *, mods=(), policy=None, out=None, grid=EmbeddedGrid, **settings):
    """`run_study` against real ClientApps. `mods` wrap every handler, so they can watch or spoil any message."""
    app = ClientApp(mods=list(mods))
    folder = out and (lambda context: out / context.node_config["site"])
    add_handlers(
        app, lambda context: sites[context.node_config["site"]], policy=policy or Policy(allow_rows=True), out=folder
    )
    with task_identity():
        nodes = grid(app, [{"site": name} for name in sites])
        return run_study(nodes, strategy, **{"label": "label", "expected_sites": len(sites), **settings})


def rare_patients(rows, seed=0, share=0.04):
    """As `patients`, with about that share of events."""
    frame, random = patients(rows, seed), np.random.default_rng([seed, 1])
    risk = (
        (frame["age"] - 60) / 10 - frame["dose"].fillna(0) + (frame["ward"] == "west") + random.logistic(0, 0.6, rows)
    )
    return frame.assign(label=np.where(risk > risk.quantile(1 - share), "yes", "no"))
