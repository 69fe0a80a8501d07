"""What an evaluation gives back."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from dsml_flower.report.spreadsheets import csv_bytes, validation_rows
from dsml_flower.study.frames import validation_frame
from dsml_flower.study.results import Results, earlier_report
from dsml_flower.study.study_file import to_toml
from dsml_flower.support.files import write_atomically

if TYPE_CHECKING:
    import pandas as pd


class Evaluated(Results):
    """`validation`, or `table`, has each measure by site and overall. `report` is the contents of report.json."""

    @property
    def validation(self) -> "pd.DataFrame":
        return validation_frame(self._contents)

    table = validation

    def save(self, folder: str | PathLike[str]) -> None:
        """Write validation.csv, report.json and report.html. Beside another report, all three are validation.*."""
        self._save(Path(folder))

    def _save(self, folder: Path) -> list[str]:
        """Write the files without replacing another kind of study's report, and return their names."""
        is_an_evaluation = earlier_report(folder).get("strategy") == self._contents.strategy
        is_taken = (folder / "report.html").exists() and not is_an_evaluation
        contents = {"validation.csv": csv_bytes(validation_rows(self._contents))}
        contents |= self._reports("validation" if is_taken else "report", to_toml(self.report["settings"]))
        write_atomically({folder / name: content for name, content in contents.items()})
        return list(contents)
