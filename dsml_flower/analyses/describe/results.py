"""What a description gives back."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from dsml_flower.report.spreadsheets import csv_bytes, table1_rows
from dsml_flower.study.results import Results, earlier_report
from dsml_flower.study.study_file import to_toml
from dsml_flower.support.files import write_atomically

if TYPE_CHECKING:
    import pandas as pd


class Characteristics(Results):
    """`table` is table1.csv as a data frame, and `report` is the contents of report.json."""

    @property
    def table(self) -> "pd.DataFrame":
        import pandas as pd

        assert self._contents.table1 is not None
        header, *rows = table1_rows(self._contents.table1, withheld=None)
        return pd.DataFrame(rows, columns=header).set_index(header[:2]).astype(float)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write table1.csv, report.json and report.html. Beside another report they are table1.json and table1.html."""
        self._save(Path(folder))

    def _save(self, folder: Path) -> list[str]:
        assert self._contents.table1 is not None
        taken = (folder / "report.html").exists() and "table1" not in earlier_report(folder)
        contents = {"table1.csv": csv_bytes(table1_rows(self._contents.table1))}
        contents |= self._reports("table1" if taken else "report", to_toml(self.report["settings"]))
        write_atomically({folder / name: content for name, content in contents.items()})
        return list(contents)
