"""What a description gives back."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from dsml_flower.analyses.describe.report.section import TableOne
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

        table_one = self._contents.section(TableOne)
        assert table_one is not None
        header, *rows = table_one.spreadsheet(as_numbers=True)
        return pd.DataFrame(rows, columns=header).set_index(header[:2]).astype(float)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write table1.csv, report.json and report.html. Beside another report they are table1.json and table1.html."""
        self._save(Path(folder))

    def _save(self, folder: Path) -> list[str]:
        """Write the files without replacing another kind of study's report, and return their names."""
        is_taken = (folder / "report.html").exists() and "table1" not in earlier_report(folder)
        contents = self._files_of_sections()
        contents |= self._reports("table1" if is_taken else "report", to_toml(self.report["settings"]))
        write_atomically({folder / name: content for name, content in contents.items()})
        return list(contents)
