"""What a study gives back."""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from dsml_flower.report.contents import Report
from dsml_flower.report.json_view import as_json
from dsml_flower.report.section import Section
from dsml_flower.support.log import log
from dsml_flower.support.notices import for_owner

_OUR_FILES = ("model.npz", "report.json", "report.html", "study.toml")


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """A study's report, with its views. Each analysis adds what else it gives, and how that is saved."""

    _contents: Report

    @cached_property
    def report(self) -> dict[str, Any]:
        return as_json(self._contents)

    def _save(self, folder: Path) -> list[str]:
        """Write its files, and return their names."""
        raise NotImplementedError

    def _reports(self, stem: str, settings: str) -> dict[str, bytes]:
        """Return the report as JSON and as a page, by their files' names."""
        return {
            f"{stem}.json": json.dumps(self.report, indent=1, allow_nan=False).encode() + b"\n",
            f"{stem}.html": self._page(settings).encode(errors="replace"),
        }

    def _files_of_sections(self) -> dict[str, bytes]:
        """Return the sections' own files. None may replace another file of the result, or lie outside its folder."""
        files: dict[str, bytes] = {}
        for section in self._contents.sections:
            for name, content in _files_of(section, self._contents).items():
                if name in ("", "..", *_OUR_FILES, *files) or Path(name).name != name:
                    log.warning("A section's file %r was not saved: it needs a plain name of its own.", name)
                else:
                    files[name] = content
        return files

    def _page(self, settings: str) -> str:
        from dsml_flower.report.page import failed_page, run_page

        try:
            return run_page(self._contents, settings)
        except Exception as error:  # A fault in the page must not cost the model.
            log.warning("report.html could not be drawn (%r). The model and report.json are whole.", error)
            return failed_page(self._contents, error)

    def _for_owner(self) -> Report:
        """Return the report with its warnings in full, for whoever holds the tables."""
        return replace(self._contents, warnings=for_owner(self._contents.warnings))

    def __str__(self) -> str:
        from dsml_flower.report.terminal import as_text, run_summary

        return as_text(run_summary(self._for_owner()))

    def __repr__(self) -> str:
        report = self._contents
        return f"<{type(self).__name__}: {report.strategy}, {len(report.sites)} sites, {report.trips} trips>"

    def _repr_html_(self) -> str:
        from dsml_flower.report.page import run_fragment

        return run_fragment(self._for_owner())


def _files_of(section: Section, report: Report) -> dict[str, bytes]:
    """Return a section's files, with any text in UTF-8. A fault in them must not cost the model."""
    try:
        return {str(name): _as_bytes(content) for name, content in section.files(report).items()}
    except Exception as error:
        log.warning(
            "The files of the section %s were not saved (%r). Its files() must return bytes or text by file name.",
            type(section).__name__,
            error,
        )
        return {}


def _as_bytes(content: bytes | str) -> bytes:
    if isinstance(content, str):
        return content.encode(errors="replace")
    return bytes(memoryview(content))


def earlier_report(folder: Path) -> dict[str, Any]:
    """Return the report.json that is in this folder, or nothing if there is none that can be read."""
    path = folder / "report.json"
    with suppress(OSError, ValueError, TypeError):
        if path.is_file():
            return dict(json.loads(path.read_bytes()))
    return {}
