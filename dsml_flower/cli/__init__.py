"""The `dsml-flower` command. A command imports what it needs when it runs, so that `--help` is instant."""

import atexit
import gc
import os
import sys

import click

from dsml_flower.cli import checking, comparing, consortium, deploying, planning, predicting, site, training
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.setting_names import settings_as
from dsml_flower.support.text import printable


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="dsml-flower")
def commands() -> None:
    """Regression and SVMs on tables that institutions cannot pool.

    Start with `dsml-flower demo`. Exit status: 0 done, 2 bad input or options, 1 the run failed.
    """


for command in (
    training.demo,
    training.fit,
    training.describe,
    training.evaluate,
    planning.plan,
    comparing.compare,
    predicting.predict,
    predicting.export,
    checking.check,
    consortium.consortium,
    site.site,
    deploying.new,
    deploying.run,
    deploying.audit,
):
    command.short_help = (command.help or "").partition("\n")[0]
    commands.add_command(command)


def _collect_garbage_rarely() -> None:
    """Save time: imports make a million objects, which each collection would visit."""
    if "serve" not in sys.argv[1:]:  # A service would pile up its studies' garbage.
        gc.set_threshold(200_000)
    atexit.register(gc.freeze)


@settings_as("flag")
def main(arguments: list[str] | None = None) -> None:
    """Run a command, and turn any expected error into a message and an exit status."""
    os.environ.setdefault("FLWR_TELEMETRY_ENABLED", "0")
    os.environ.setdefault("FLWR_DISABLE_UPDATE_CHECK", "1")
    if arguments is None:  # No other program shares this process.
        _collect_garbage_rarely()
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")  # a name must not fail on a terminal's encoding
    try:
        commands.main(arguments, "dsml-flower")
    except (InputError, RunError) as error:
        click.echo("Error: " + "\n".join(map(printable, str(error).splitlines())), err=True)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        click.echo(printable(f"Error: {place}{error.strerror}." if error.strerror else f"Error: {error}"), err=True)
        sys.exit(2 if error.filename else 1)
    except MemoryError:
        click.echo(
            "Error: out of memory. Use fewer columns (--drop), fewer --jobs, or --strategy one-shot-sgd.", err=True
        )
        sys.exit(1)
