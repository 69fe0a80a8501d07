"""What a study gives back."""

import json
import zlib
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dsml_flower.models.model import Model
from dsml_flower.models.storage import to_model_file
from dsml_flower.report.contents import Report
from dsml_flower.report.json_view import as_json
from dsml_flower.report.spreadsheets import coefficient_rows, csv_bytes, table1_rows, validation_rows
from dsml_flower.study.study_file import to_toml
from dsml_flower.support.files import write_atomically
from dsml_flower.support.log import log

if TYPE_CHECKING:
    import pandas as pd
    from flwr.serverapp.strategy import Result


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    _contents: Report
    # Warnings with their cells, which no saved file holds.
    _in_full: dict[str, str] = field(default_factory=dict, kw_only=True)

    @cached_property
    def report(self) -> dict[str, Any]:
        return as_json(self._contents)

    def _save(self, folder: Path) -> list[str]:
        """Return the files' names."""
        raise NotImplementedError

    def _reports(self, stem: str, settings: str) -> dict[str, bytes]:
        return {
            f"{stem}.json": json.dumps(self.report, indent=1, allow_nan=False).encode() + b"\n",
            f"{stem}.html": self._page(settings).encode(errors="replace"),
        }

    def _page(self, settings: str) -> str:
        from dsml_flower.report.page import failed_page, run_page

        try:
            return run_page(self._contents, settings)
        except Exception as error:  # a fault in the page must not cost the model
            log.warning("report.html could not be drawn (%r). The model and report.json are whole.", error)
            return failed_page(self._contents, error)

    def _for_owner(self) -> Report:
        return replace(self._contents, warnings=[self._in_full.get(text, text) for text in self._contents.warnings])

    def __str__(self) -> str:
        from dsml_flower.report.terminal import as_text, run_summary

        return as_text(run_summary(self._for_owner()))

    def __repr__(self) -> str:
        report = self._contents
        return f"<{type(self).__name__}: {report.strategy}, {len(report.sites)} sites, {report.trips} trips>"

    def _repr_html_(self) -> str:
        from dsml_flower.report.page import run_fragment

        return run_fragment(self._for_owner())


@dataclass(frozen=True, eq=False, repr=False)
class Run(Results):
    """`model` predicts, `report` is the contents of report.json, and `result` is the strategy's Flower `Result`."""

    model: Model
    result: "Result"

    def save(self, folder: str | PathLike[str]) -> None:
        """Replace model.npz, report.json, report.html, study.toml and any coefficients.csv: all of them, or none."""
        self._save(Path(folder))

    def _save(self, folder: Path) -> list[str]:
        from dsml_flower.report.page import is_comparison

        settings, earlier = to_toml(self.report["settings"] | {"out": "."}), _earlier_report(folder)
        contents = {"model.npz": to_model_file(self.model._schema, self.model._predictor)}
        contents |= self._reports("report", settings)
        if self._contents.estimates:
            contents["coefficients.csv"] = csv_bytes(coefficient_rows(self.report))
        contents["study.toml"] = _signed(settings.encode(errors="replace"))
        names, study, page = list(contents), folder / "study.toml", folder / "report.html"
        if study.is_file() and (text := study.read_bytes()) != _signed(text.partition(b"\n")[2]):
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
        taken = (folder / "report.html").exists() and "table1" not in _earlier_report(folder)
        contents = {"table1.csv": csv_bytes(table1_rows(self._contents.table1))}
        contents |= self._reports("table1" if taken else "report", to_toml(self.report["settings"]))
        write_atomically({folder / name: content for name, content in contents.items()})
        return list(contents)


class Evaluated(Results):
    """`table` has each measure by site and overall, and `report` is the contents of report.json."""

    @property
    def table(self) -> "pd.DataFrame":
        import pandas as pd

        header, *rows = validation_rows(self._contents)
        return pd.DataFrame(rows, columns=header).set_index("site").astype(float)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write validation.csv, report.json and report.html. Beside another report, all three are validation.*."""
        self._save(Path(folder))

    def _save(self, folder: Path) -> list[str]:
        taken = (folder / "report.html").exists() and _earlier_report(folder).get("strategy") != self._contents.strategy
        contents = {"validation.csv": csv_bytes(validation_rows(self._contents))}
        contents |= self._reports("validation" if taken else "report", to_toml(self.report["settings"]))
        write_atomically({folder / name: content for name, content in contents.items()})
        return list(contents)


def _earlier_report(folder: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        if (path := folder / "report.json").is_file():
            return dict(json.loads(path.read_bytes()))
    return {}


def _kept_as(folder: Path, text: bytes) -> str:
    names = (f"study.previous{f'-{number}' * (number > 1)}.toml" for number in count(1))
    return next(name for name in names if not (folder / name).exists() or (folder / name).read_bytes() == text)


def _signed(settings: bytes) -> bytes:
    """The checksum tells a later run that nobody's edits would be lost with this file."""
    return (
        f"# Written by a run ({zlib.crc32(settings):08x}). Repeat it: dsml-flower fit --study FILE\n".encode()
        + settings
    )
