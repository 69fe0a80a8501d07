"""How a site last stood with its coordinator. `site serve` keeps it in a file, for `site status`."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dsml_flower.support.errors import InputError
from dsml_flower.support.files import write_atomically
from dsml_flower.support.serialisation.records import read_record, record_bytes

FILE_NAME = "contact.json"


@dataclass(frozen=True, kw_only=True)
class Contact:
    trouble: str | None = None  # why the last call failed
    removed: bool = False  # The coordinator refuses the site's key.

    @classmethod
    def read(cls, folder: Path) -> "Contact":
        """Return the stored contact, or an untroubled one if the file is missing or damaged."""
        try:
            return read_record(cls, folder / FILE_NAME, "a site's last contact")
        except (OSError, InputError):
            return cls()

    def write(self, folder: Path) -> None:
        with suppress(InputError):  # The site's own output says the same.
            write_atomically({folder / FILE_NAME: record_bytes(self)})
