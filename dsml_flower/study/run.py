"""What a study gives back."""

import json
import zlib
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from flwr.serverapp.strategy import Result

from dsml_flower.files import write_atomically
from dsml_flower.models.model import Model
from dsml_flower.models.storage import to_model_file
from dsml_flower.study.study_file import to_toml


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """`model` predicts, `report` is the contents of report.json, and `result` is the strategy's Flower `Result`."""

    model: Model
    report: dict[str, Any]
    result: Result

    def save(self, folder: str | PathLike[str]) -> None:
        """Replace model.npz, report.json, report.html and study.toml in `folder`: all of them, or none."""
        from dsml_flower.report.page import run_page

        settings = to_toml(self.report["settings"] | {"out": "."})
        contents = {
            "model.npz": to_model_file(self.model._schema, self.model._predictor),
            "report.json": json.dumps(self.report, indent=1, allow_nan=False).encode() + b"\n",
            "report.html": run_page(self.report, settings).encode(errors="replace"),
            "study.toml": _signed(settings.encode(errors="replace")),
        }
        earlier = Path(folder) / "study.toml"
        if earlier.is_file() and (text := earlier.read_bytes()) != _signed(text.partition(b"\n")[2]):
            contents["study.previous.toml"] = text  # somebody wrote or edited it
        write_atomically({Path(folder) / name: content for name, content in contents.items()})

    def __str__(self) -> str:
        from dsml_flower.report.terminal import as_text, run_summary

        return as_text(run_summary(self.report))

    def __repr__(self) -> str:
        return f"<Run: {self.report['strategy']}, {len(self.report['sites'])} sites, {self.report['trips']} trips>"

    def _repr_html_(self) -> str:
        from dsml_flower.report.page import run_fragment

        return run_fragment(self.report)


def _signed(settings: bytes) -> bytes:
    """The checksum tells a later run that nobody's edits would be lost with this file."""
    return (
        f"# Written by a run ({zlib.crc32(settings):08x}). Repeat it: dsml-flower fit --study FILE\n".encode()
        + settings
    )
