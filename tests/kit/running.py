"""Ways to run the product in this process, and to read what its sites logged."""

import contextlib
import io
import json
from pathlib import Path
from types import SimpleNamespace

from flwr.clientapp import ClientApp

from dsml_flower import run_study
from dsml_flower.cli import main
from dsml_flower.clients import Policy, add_handlers
from dsml_flower.engines.grid.internals import task_identity
from dsml_flower.engines.local.embedded import EmbeddedGrid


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


def audit_lines(folder):
    """Return the entries of the audit log in a site's folder."""
    return [json.loads(line) for line in Path(folder, "audit.jsonl").read_text().splitlines()]
