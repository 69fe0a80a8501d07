"""What a fit gives back."""

from dataclasses import dataclass
from itertools import count
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from dsml_flower.models.model import Model
from dsml_flower.models.storage import to_model_file
from dsml_flower.report.spreadsheets import coefficient_rows, csv_bytes
from dsml_flower.study.results import Results, earlier_report
from dsml_flower.study.study_file import signed, to_toml
from dsml_flower.support.files import write_atomically

if TYPE_CHECKING:
    from flwr.serverapp.strategy import Result


@dataclass(frozen=True, eq=False, repr=False)
class Run(Results):
    """`model` predicts, `report` is the contents of report.json, and `result` is the strategy's Flower `Result`."""

    model: Model
    result: "Result | None"  # The Python functions fill it in. A command has no use for it.

    def save(self, folder: str | PathLike[str]) -> None:
        """Replace model.npz, report.json, report.html, study.toml and any coefficients.csv: all of them, or none."""
        self._save(Path(folder))

    def _save(self, folder: Path) -> list[str]:
        from dsml_flower.report.page import is_comparison

        settings, earlier = to_toml(self.report["settings"] | {"out": "."}), earlier_report(folder)
        contents = {"model.npz": to_model_file(self.model._schema, self.model._predictor)}
        contents |= self._reports("report", settings)
        if self._contents.estimates:
            contents["coefficients.csv"] = csv_bytes(coefficient_rows(self.report))
        contents["study.toml"] = signed(settings.encode(errors="replace"))
        names, study, page = list(contents), folder / "study.toml", folder / "report.html"
        if study.is_file() and (text := study.read_bytes()) != signed(text.partition(b"\n")[2]):
            contents[_kept_as(folder, text)] = text  # somebody wrote or edited it
        if is_comparison(page):
            contents["comparison.html"] = page.read_bytes()
        elif ("table1" in earlier or earlier.get("strategy") == "evaluate") and page.is_file():
            stem = "table1" if "table1" in earlier else "validation"
            contents |= {f"{stem}.{end}": (folder / f"report.{end}").read_bytes() for end in ("json", "html")}
        write_atomically({folder / name: content for name, content in contents.items()})
        if "log_likelihood" in earlier and not self._contents.estimates:  # they are the replaced model's
            (folder / "coefficients.csv").unlink(missing_ok=True)
        return names


def _kept_as(folder: Path, text: bytes) -> str:
    names = (f"study.previous{f'-{number}' * (number > 1)}.toml" for number in count(1))
    return next(name for name in names if not (folder / name).exists() or (folder / name).read_bytes() == text)
