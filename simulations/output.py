"""The options, tables and pictures that the simulations share."""

import argparse
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

Result = TypeVar("Result")


def options(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data-dir", type=Path, help="the public tables; without it they are downloaded once")
    parser.add_argument("--out", type=Path, default=Path("results"), help="for tables and pictures (default: results)")
    return parser


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError("takes a whole number of 1 or more")
    return int(text)


def timed(work: Callable[..., Result], *arguments: Any) -> tuple[Result, float]:
    """With the CPU seconds of the calling thread, which other processes disturb less than they do the clock."""
    began = time.thread_time()
    return work(*arguments), time.thread_time() - began


def markdown(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join([f"## {title}", "", *(f"| {' | '.join(map(str, line))} |" for line in lines), ""])


def publish(path: Path, tables: Iterable[str]) -> None:
    text = "\n".join(tables)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    print(text)


def new_figure(width: float, height: float) -> Any:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise SystemExit("The pictures need matplotlib: pip install -e '.[dev]'") from None
    return Figure(figsize=(width, height), layout="constrained")


def save_figure(figure: Any, path: Path) -> None:
    """Text stays text, and the same results give the same file."""
    from matplotlib import rc_context

    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "dsml-flower"}):
        figure.savefig(path, metadata={"Date": None})
    print(f"Drew {path}")
