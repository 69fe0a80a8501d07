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
_NOT_WRITABLE_KINDS = {stat.S_IFDIR: "folder", stat.S_IFBLK: "disk", stat.S_IFSOCK: "socket"}
_OWNER_ONLY = 0o600
_EXECUTE_BITS = 0o111
_UNCHANGED = -1  # for os.chown


def write_atomically(contents: Mapping[Path, bytes], mode: int = 0o666) -> None:
    """Write every file beside its place first, and move them in only when all are on disk.

    A link is followed, and a pipe or a device is written to. A file that is replaced keeps its owner, and those of
    its permissions that `mode` allows.
    """
    with _temporary_files() as temporaries:
        destinations: dict[Path, Path] = {}
        for path, content in contents.items():
            with _explained(f"Cannot write {path}"):
                destination = _destination_of(path)
                if destination is not None:
                    destinations[path] = destination
                    destination.parent.mkdir(parents=True, exist_ok=True)
                    temporaries[path] = _temporary_path_in(destination.parent)
                    _stage(temporaries[path], destination, content, mode)
        for path, content in contents.items():
            if path not in destinations:  # Writing to a pipe cannot be undone, so it waits until the files are safe.
                with _explained(f"Cannot write {path}"), open(path, "ab") as stream:
                    stream.write(content)
        with uninterrupted():
            for path, destination in destinations.items():
                with _explained(f"Cannot write {path}"):
                    temporaries[path].replace(destination)


def require_writable(folder: Path, *names: str) -> None:
    """Raise InputError unless files can be written in `folder`, and the named ones among them. Call it early."""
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
    """Return an error's cause without the advice to choose another place, which is wrong for a service's folder."""
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror)
    return str(error).removesuffix(_ELSEWHERE).removesuffix(".")


def require_writable_file(path: Path) -> None:
    """Raise InputError unless this file can be written.

    A pipe is not opened, since its reader would take that for the end of the data.
    """
    with _explained(f"Cannot write {path}"):
        destination = _destination_of(path)
        if destination is not None:
            _try_writing_in(destination.parent)


def _destination_of(path: Path) -> Path | None:
    """The file that `path` leads to, or None for what can be written to but not replaced."""
    try:
        kind = stat.S_IFMT(path.stat().st_mode)
    except FileNotFoundError:
        return Path(os.path.realpath(path))
    if kind in _NOT_WRITABLE_KINDS:
        raise InputError(f"Cannot write {path}: it is a {_NOT_WRITABLE_KINDS[kind]}. Choose another place.")
    if not os.access(path, os.W_OK):
        raise InputError(f"Cannot write {path}: it is read-only. Make it writable, or choose another place.")
    if kind != stat.S_IFREG or _is_descriptor(path):
        return None
    return Path(os.path.realpath(path))


def _is_descriptor(path: Path) -> bool:
    """Return whether `path` leads to an open file descriptor, as /dev/stdout does.

    That may be a plain file, but whoever opened it would never see a replacement.
    """
    if os.path.realpath(path.parent) == os.path.realpath("/dev/fd"):
        return True
    return path.is_symlink() and _is_descriptor(path.parent / path.readlink())


def _stage(temporary: Path, destination: Path, content: bytes, mode: int) -> None:
    """Write `content` to `temporary` and flush it to disk, with the permissions that `destination` is to have."""
    replacing = destination.exists()
    with _create(temporary, _OWNER_ONLY if replacing else mode) as file:
        if replacing:
            with suppress(OSError):  # a file system without permissions
                _copy_access(destination, temporary, mode)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _copy_access(destination: Path, temporary: Path, mode: int) -> None:
    """Give `temporary` the owner, group and permissions of `destination`, as far as `mode` and the system allow."""
    old = destination.stat()
    if hasattr(os, "chown"):
        # These are separate calls, since any member may set the group, but only root may set the owner.
        with suppress(OSError):
            os.chown(temporary, _UNCHANGED, old.st_gid)
        with suppress(OSError):
            os.chown(temporary, old.st_uid, _UNCHANGED)
    shutil.copystat(destination, temporary)  # This copies the access control list. Writing then renews the time.
    permissions = old.st_mode & (mode | _EXECUTE_BITS)
    if temporary.stat().st_gid != old.st_gid:
        permissions &= ~stat.S_IRWXG  # They were meant for another group.
    temporary.chmod(permissions)


def _try_writing_in(folder: Path) -> None:
    """Write and remove a trial file in `folder`, or in its nearest parent that exists.

    Only a trial tells: permissions say nothing of quotas, or of what a file server allows.
    """
    with _temporary_files() as temporaries:
        for nearest in (folder, *folder.parents):
            with suppress(FileNotFoundError):
                nearest.stat()
                break
        temporaries[folder] = _temporary_path_in(nearest)
        with _create(temporaries[folder], _OWNER_ONLY) as file:
            file.write(b"\n")


def _temporary_path_in(folder: Path) -> Path:
    return folder / f".{secrets.token_hex(8)}.part"


def _create(path: Path, mode: int) -> BinaryIO:
    """Open a new file that has these permissions from the start. Fail if it exists."""
    return open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode))


@contextmanager
def _temporary_files() -> Iterator[dict[Path, Path]]:
    """Yield a dict for temporary files, by the path that each stands for. Remove them all when the block ends."""
    temporaries: dict[Path, Path] = {}
    with unwinding():
        try:
            yield temporaries
        finally:
            with uninterrupted():
                for temporary in temporaries.values():
                    # A read-only file system refuses this even for a file that is not there.
                    with suppress(OSError):
                        temporary.unlink()


@contextmanager
def _explained(failure: str) -> Iterator[None]:
    """Turn an OSError into an InputError that opens with `failure`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{failure}: {error.strerror}.{_ELSEWHERE}") from error


def digest_of(path: str | os.PathLike[str]) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
