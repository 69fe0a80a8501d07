"""A file's bytes as text, in pieces of bounded size."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import numpy as np

from dsml_flower.support.errors import InputError
from dsml_flower.tables.limits import FREELY_UNPACKED_BYTES, MAX_LINE_CHARACTERS, MAX_PACKING_RATIO

_BLOCK_CHARACTERS = 1 << 18  # less than the longest line, so that a longer one meets the edge of a block


def check_packing(packed: int, unpacked: int) -> None:
    if unpacked > max(FREELY_UNPACKED_BYTES, MAX_PACKING_RATIO * packed):
        raise InputError(
            f"the file unpacks to over {MAX_PACKING_RATIO} times its size, which is the limit. "
            "If it really is a table, give it as plain CSV."
        )


class Text:
    """Whole lines, each of which ends in a line feed."""

    def __init__(self, decoded: io.TextIOWrapper, file: BinaryIO) -> None:
        self._decoded, self._file = decoded, file
        self._characters = 0
        self.next_line = 1

    def line(self) -> str:
        line = self._finish("")
        self.next_line += bool(line)
        return line

    def block(self, size: int) -> bytes:
        """Many lines, in UTF-8."""
        parts = []
        for _ in range(size):
            parts.append(self._finish(self._decoded.read(_BLOCK_CHARACTERS)).encode())
            self.next_line += int(np.count_nonzero(np.frombuffer(parts[-1], np.uint8) == ord("\n")))
        return b"".join(parts)

    def _finish(self, start: str) -> str:
        text = start + self._decoded.readline(MAX_LINE_CHARACTERS + 1)
        if not self._characters:
            text = text.removeprefix("\ufeff")
        self._characters += len(text)
        check_packing(self._file.tell(), self._characters)
        if "\0" in text:  # UTF-16 passes for UTF-8 otherwise
            raise UnicodeError
        if not text or text.endswith("\n"):
            return text
        if len(text) - text.rfind("\n") - 1 > MAX_LINE_CHARACTERS:
            line = self.next_line + text.count("\n")
            raise InputError(f"line {line} is longer than the limit of {MAX_LINE_CHARACTERS:,} characters.")
        return text + "\n"


@contextmanager
def open_text(file: BinaryIO, encoding: str | None) -> Iterator[Text]:
    """The text from its start. `file` stays open, for another pass."""
    file.seek(0)
    packed = file.read(2) == b"\x1f\x8b"
    file.seek(0)
    try:
        decoded = io.TextIOWrapper(gzip.GzipFile(fileobj=file) if packed else file, encoding or "utf-8")
    except LookupError:
        raise InputError(f"⟦encoding={encoding}⟧ is not a known text encoding.") from None
    try:
        yield Text(decoded, file)
    except UnicodeError:
        raise InputError(
            f"the file is not {encoding or 'UTF-8'} text. Save it as UTF-8, or name its encoding with ⟦encoding⟧ "
            "(cp1252 is usual on Windows, and Excel's 'Unicode text' is utf-16)."
        ) from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError("the file is not a whole gzip file. Copy or export it again.") from None
    finally:
        decoded.detach()
