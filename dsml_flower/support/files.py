"""Writing files so that a failed or interrupted run leaves earlier results whole."""

import hashlib
import os
import secrets
import shutil
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from dsml_flower.support.errors import InputError
from dsml_flower.support.signals import uninterrupted, unwinding

_ELSEWHERE = " Choose another place."


def write_atomically(contents: Mapping[Path, bytes], mode: int = 0o666) -> None:
    """Write every file beside its place first, and move them in only when all are on disk.

    A link is followed, and a pipe or a device is written to. A file that is replaced keeps its owner, and those of
    its permissions that `mode` allows.
    """
    with _parts() as parts:
        places: dict[Path, Path] = {}
        for path, content in contents.items():
            with _explained(f"Cannot write {path}"):
                if place := _place_of(path):
                    places[path] = place
                    place.parent.mkdir(parents=True, exist_ok=True)
                    parts[path] = _part_in(place.parent)
                    _stage(parts[path], place, content, mode)
        for path, content in contents.items():
            if path not in places:  # this cannot be taken back, so it waits until the files are safe
                with _explained(f"Cannot write {path}"), open(path, "ab") as stream:
                    stream.write(content)
        with uninterrupted():
            for path, place in places.items():
                with _explained(f"Cannot write {path}"):
                    parts[path].replace(place)


def require_writable(folder: Path, *names: str) -> None:
    """Find out before the work, not after, whether files can be written in `folder`, and these above all."""
    with _explained(f"Cannot write in {folder}"):
        _try_writing_in(Path(os.path.realpath(folder)))
    for name in names:
        require_writable_file(folder / name)


def why_unwritable(*paths: Path) -> str | None:
    """The first of these folders and files that is there and cannot be written, with the system's reason."""
    for path in paths:
        try:
            if path.is_dir():
                _try_writing_in(path)
            else:
                os.close(os.open(path, os.O_WRONLY))
        except FileNotFoundError:
            continue
        except OSError as error:
            return f"{path}: {error.strerror}"
    return None


def cause_in_words(error: OSError | InputError) -> str:
    """For a folder that a service lives in, where the advice to choose another place would be wrong."""
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror)
    return str(error).removesuffix(_ELSEWHERE).removesuffix(".")


def require_writable_file(path: Path) -> None:
    """The same for one file. A pipe is not opened, since its reader would take that for the end of the data."""
    with _explained(f"Cannot write {path}"):
        if place := _place_of(path):
            _try_writing_in(place.parent)


def _place_of(path: Path) -> Path | None:
    """The file that `path` leads to, or None for what can be written to but not replaced."""
    try:
        kind = stat.S_IFMT(path.stat().st_mode)
    except FileNotFoundError:
        return Path(os.path.realpath(path))
    if what := {stat.S_IFDIR: "folder", stat.S_IFBLK: "disk", stat.S_IFSOCK: "socket"}.get(kind):
        raise InputError(f"Cannot write {path}: it is a {what}. Choose another place.")
    if not os.access(path, os.W_OK):
        raise InputError(f"Cannot write {path}: it is read-only. Make it writable, or choose another place.")
    return Path(os.path.realpath(path)) if kind == stat.S_IFREG and not _is_descriptor(path) else None


def _is_descriptor(path: Path) -> bool:
    """/dev/stdout may lead to a plain file, but whoever opened that would never see a replacement."""
    if os.path.realpath(path.parent) == os.path.realpath("/dev/fd"):
        return True
    return path.is_symlink() and _is_descriptor(path.parent / path.readlink())


def _stage(part: Path, place: Path, content: bytes, mode: int) -> None:
    replacing = place.exists()
    with _create(part, 0o600 if replacing else mode) as file:
        if replacing:
            with suppress(OSError):  # a file system without permissions
                _copy_access(place, part, mode)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _copy_access(place: Path, part: Path, mode: int) -> None:
    old = place.stat()
    if hasattr(os, "chown"):
        for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):  # a member may do the first, only root the second
            with suppress(OSError):
                os.chown(part, owner, group)
    shutil.copystat(place, part)  # for its access control list; writing then renews the time
    for_another_group = stat.S_IRWXG if part.stat().st_gid != old.st_gid else 0
    part.chmod(old.st_mode & (mode | 0o111) & ~for_another_group)


def _try_writing_in(folder: Path) -> None:
    """Only a trial tells: permissions say nothing of quotas, or of what a file server allows."""
    with _parts() as parts:
        for nearest in (folder, *folder.parents):
            with suppress(FileNotFoundError):
                nearest.stat()
                break
        parts[folder] = _part_in(nearest)
        with _create(parts[folder], 0o600) as file:
            file.write(b"\n")


def _part_in(folder: Path) -> Path:
    return folder / f".{secrets.token_hex(8)}.part"


def _create(path: Path, mode: int) -> BinaryIO:
    return open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode))


@contextmanager
def _parts() -> Iterator[dict[Path, Path]]:
    """Hidden files, by what they stand for. None of them outlives the block."""
    parts: dict[Path, Path] = {}
    with unwinding():
        try:
            yield parts
        finally:
            with uninterrupted():
                for part in parts.values():
                    with suppress(OSError):  # a read-only file system refuses this even for a file that is not there
                        part.unlink()


@contextmanager
def _explained(failure: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{failure}: {error.strerror}.{_ELSEWHERE}") from error


def digest_of(path: str | os.PathLike[str]) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
