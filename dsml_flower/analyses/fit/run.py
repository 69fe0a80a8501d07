"""What a fit gives back."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dsml_flower.models.model import Model
from dsml_flower.models.storage import to_model_file
from dsml_flower.report.register import files_saved_with
from dsml_flower.study.frames import coefficients_frame, validation_frame
from dsml_flower.study.results import Results, earlier_report
from dsml_flower.study.study_file import signed, to_toml
from dsml_flower.support.files import write_atomically

if TYPE_CHECKING:
    import pandas as pd
    from flwr.serverapp.strategy import Result


@dataclass(frozen=True, eq=False, repr=False)
class Run(Results):
    """`model` predicts, `report` is the contents of report.json, and `result` is the strategy's Flower `Result`."""

    model: Model
    result: "Result | None"  # The Python functions fill it in. A command has no use for it.

    @property
    def coefficients(self) -> "pd.DataFrame":
        """A regression's estimates, with a row for each term."""
        return coefficients_frame(self.report)

    @property
    def validation(self) -> "pd.DataFrame":
        """The measures on rows that the model was not trained on: by site, over all sites, and on any test file."""
        return validation_frame(self._contents)

    def save(self, folder: str | PathLike[str]) -> None:
        """Replace model.npz, report.json, report.html, study.toml and the sections' files: all of them, or none."""
        self._save(Path(folder))

    def _save(self, folder: Path) -> list[str]:
        earlier = earlier_report(folder)
        settings = to_toml(self.report["settings"] | {"out": "."})
        files = {"model.npz": to_model_file(self.model._schema, self.model._predictor)}
        files |= self._reports("report", settings)
        files |= self._files_of_sections()
        files["study.toml"] = signed(settings.encode(errors="replace"))

        rescued = _edited_study_file(folder) | _report_of_another_kind(folder, earlier)
        write_atomically({folder / name: content for name, content in (files | rescued).items()})
        for name in files_saved_with(earlier):
            if name not in files:
                (folder / name).unlink(missing_ok=True)
        return list(files)


def _edited_study_file(folder: Path) -> dict[str, bytes]:
    """Return the folder's study.toml under a name to keep it by, if somebody wrote or edited it."""
    path = folder / "study.toml"
    if not path.is_file():
        return {}
    text = path.read_bytes()
    _, _, below_the_signature = text.partition(b"\n")
    if text == signed(below_the_signature):
        return {}
    name = "study.previous.toml"
    number = 1
    while (folder / name).exists() and (folder / name).read_bytes() != text:
        number += 1
        name = f"study.previous-{number}.toml"
    return {name: text}


def _report_of_another_kind(folder: Path, earlier: dict[str, Any]) -> dict[str, bytes]:
    """Return the folder's report under names to keep it by, if it is not a fit's."""
    from dsml_flower.report.page import is_comparison

    page = folder / "report.html"
    if not page.is_file():
        return {}
    if is_comparison(page):
        return {"comparison.html": page.read_bytes()}
    if "table1" in earlier:
        stem = "table1"
    elif earlier.get("strategy") == "evaluate":
        stem = "validation"
    else:
        return {}
    return {f"{stem}.json": (folder / "report.json").read_bytes(), f"{stem}.html": page.read_bytes()}
