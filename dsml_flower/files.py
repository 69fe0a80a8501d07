"""Writing files so that a failed or interrupted run leaves earlier results whole."""

import os
import secrets
from collections.abc import Mapping
from pathlib import Path

from dsml_flower.errors import InputError


def write_atomically(contents: Mapping[Path, bytes], mode: int = 0o666) -> None:
    """Write every file beside its place first, and move them in only when all are on disk."""
    staged: dict[Path, Path] = {}
    try:
        for path, content in contents.items():
            if path.is_dir():
                raise InputError(f"Cannot write {path}: it is a folder. Move it, or choose another place.")
            path.parent.mkdir(parents=True, exist_ok=True)
            staged[path] = path.with_name(f".{secrets.token_hex(8)}.part")
            with open(staged[path], "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        for path, part in staged.items():
            part.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from error
    finally:
        for part in staged.values():
            part.unlink(missing_ok=True)


def require_writable(folder: Path) -> None:
    """Find out before the work, not after."""
    try:
        nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    except OSError as error:
        raise InputError(f"Cannot write in {folder}: {error.strerror}. Choose another folder.") from None
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write in {folder}: {nearest} is not a folder that you may write in. Choose another.")
