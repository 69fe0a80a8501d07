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

GZIP_SIGNATURE = b"\x1f\x8b"
_BLOCK_CHARACTERS = 1 << 18  # This is less than the longest line, so that a longer line meets the edge of a block.


def check_packing(packed: int, unpacked: int) -> None:
    """Refuse a compressed file that unpacks to far more bytes than a real table would."""
    if unpacked > max(FREELY_UNPACKED_BYTES, MAX_PACKING_RATIO * packed):
        raise InputError(
            f"the file unpacks to over {MAX_PACKING_RATIO} times its size, which is the limit. "
            "If it really is a table, give it as plain CSV."
        )


class Text:
    """A reader of whole lines, each of which ends in a line feed. It enforces the limits on size."""

    def __init__(self, decoded: io.TextIOWrapper, file: BinaryIO, tolerant: bool) -> None:
        self._decoded = decoded
        self._tolerant = tolerant
        self._file = file
        self._n_characters = 0
        self.next_line = 1  # The number of the line that will be read next.

    def line(self) -> str:
        """Return the next line, or "" at the end of the file."""
        line = self._complete_line("")
        if line:
            self.next_line += 1
        return line

    def block(self, size: int) -> bytes:
        """Return the next whole lines in UTF-8: about `size` times `_BLOCK_CHARACTERS` characters."""
        pieces = []
        for _ in range(size):
            piece = self._complete_line(self._decoded.read(_BLOCK_CHARACTERS)).encode()
            self.next_line += int(np.count_nonzero(np.frombuffer(piece, np.uint8) == ord("\n")))
            pieces.append(piece)
        return b"".join(pieces)

    def _complete_line(self, start: str) -> str:
        """Return `start` with the rest of its last line, after checking the limits."""
        text = start + self._decoded.readline(-1 if self._tolerant else MAX_LINE_CHARACTERS + 1)
        if not self._n_characters:
            text = text.removeprefix("\ufeff")
        self._n_characters += len(text)
        check_packing(self._file.tell(), self._n_characters)
        if "\0" in text and not self._tolerant:  # UTF-16 passes for UTF-8 otherwise
            raise UnicodeError
        if not text or text.endswith("\n"):
            return text
        if len(text) - text.rfind("\n") - 1 > MAX_LINE_CHARACTERS and not self._tolerant:
            line = self.next_line + text.count("\n")
            raise InputError(f"line {line} is longer than the limit of {MAX_LINE_CHARACTERS:,} characters.")
        return text + "\n"


@contextmanager
def open_text(file: BinaryIO, encoding: str | None, *, tolerant: bool = False) -> Iterator[Text]:
    """Open a file, gzipped or not, as text from its start. `file` stays open, for another pass.

    If `tolerant`, no line is refused, and a byte that cannot be decoded becomes the replacement character.
    """
    file.seek(0)
    is_gzipped = file.read(2) == GZIP_SIGNATURE
    file.seek(0)
    try:
        errors = "replace" if tolerant else "strict"
        decoded = io.TextIOWrapper(gzip.GzipFile(fileobj=file) if is_gzipped else file, encoding or "utf-8", errors)
    except LookupError:
        raise InputError(f"⟦encoding={encoding}⟧ is not a known text encoding.") from None
    try:
        yield Text(decoded, file, tolerant)
    except UnicodeError:
        raise InputError(
            f"the file is not {encoding or 'UTF-8'} text. Save it as UTF-8, or name its encoding with ⟦encoding⟧ "
            "(cp1252 is usual on Windows, and Excel's 'Unicode text' is utf-16)."
        ) from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError("the file is not a whole gzip file. Copy or export it again.") from None
    finally:
        decoded.detach()
