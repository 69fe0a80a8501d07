"""The folder for a command's files."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from dsml_flower.support.files import require_writable

DEFAULT_NAME = "results"


def require_usable(out: str | None, *names: str) -> None:
    """Check before the work that its files can be written. No folder is made, so a refused run leaves none."""
    if out:
        require_writable(Path(out), *names)
    else:
        require_writable(Path.cwd())


@contextmanager
def folder_for(out: str | None) -> Iterator[Path]:
    """Yield `out`, or else a new folder, which is removed again if nothing could be saved in it."""
    if out:
        yield Path(out)
        return
    folder = _new_folder()
    try:
        yield folder
    except BaseException:
        with suppress(OSError):
            folder.rmdir()
        raise


def _new_folder() -> Path:
    """Make the first free one of results, results-2, ... If two runs try a name at once, only one can make it."""
    for number in count(1):
        folder = Path(DEFAULT_NAME if number == 1 else f"{DEFAULT_NAME}-{number}")
        with suppress(FileExistsError):
            folder.mkdir()
            break
    return folder
