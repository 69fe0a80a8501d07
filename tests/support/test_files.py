"""What is at an output's path before and after it is written, and the version of a settings file."""

import errno
import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from dsml_flower import InputError
from dsml_flower.support import files
from dsml_flower.support.files import require_writable, require_writable_file, write_atomically
from dsml_flower.support.serialisation.toml import read_settings


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("exists", [True, False])
def test_links_stay_and_their_target_is_written(exists, tmp_path):
    target, near, far = tmp_path / "store" / "model", tmp_path / "near", tmp_path / "far"
    if exists:
        write_atomically({target: b"old"})
    near.symlink_to("store/model")
    far.symlink_to("near")
    require_writable_file(far)
    write_atomically({far: b"new"})
    assert near.is_symlink() and far.is_symlink() and contents(target.parent) == {"model": b"new"}


def test_a_link_to_a_folder_that_is_still_to_be_made(tmp_path):
    (tmp_path / "out").symlink_to("runs/first")
    require_writable(tmp_path / "out", "model")
    write_atomically({tmp_path / "out" / "model": b"new"})
    assert contents(tmp_path / "runs" / "first") == {"model": b"new"}


def test_a_pipe_stays_and_its_reader_gets_everything(tmp_path):
    pipe, content = tmp_path / "pipe", os.urandom(200_000)
    os.mkfifo(pipe)
    require_writable_file(pipe)
    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write_atomically, {pipe: content})
        assert pipe.read_bytes() == content
        writing.result()
    assert pipe.is_fifo()


def test_a_terminal_is_written_to():
    ours, terminal = os.openpty()
    with open(ours, "rb", 0) as screen, open(terminal, "rb"):
        write_atomically({Path(os.ttyname(terminal)): b"shown"})
        assert screen.read(5) == b"shown"


def test_a_file_that_the_shell_opened_is_added_to(tmp_path):
    with open(tmp_path / "log", "ab", 0) as log:
        log.write(b"before ")
        (tmp_path / "stdout").symlink_to(f"/dev/fd/{log.fileno()}")
        write_atomically({tmp_path / "stdout": b"rows"})
        log.write(b" after")
    assert (tmp_path / "log").read_bytes() == b"before rows after"


@pytest.mark.parametrize(
    ("old", "most", "new"), [(0o600, 0o666, 0o600), (0o664, 0o666, 0o664), (0o750, 0o666, 0o750), (0o644, 0o600, 0o600)]
)
def test_a_replaced_file_keeps_its_permissions(old, most, new, tmp_path):
    (file := tmp_path / "model").touch()
    file.chmod(old)
    os.utime(file, (0, 0))
    write_atomically({file: b"new"}, most)
    assert mode_of(file) == new and file.stat().st_mtime > 0


def test_a_new_file_follows_the_umask(tmp_path):
    (tmp_path / "plain").touch()
    write_atomically({tmp_path / "ours": b""})
    assert mode_of(tmp_path / "ours") == mode_of(tmp_path / "plain")


def test_a_groups_rights_never_pass_to_another_group(tmp_path, monkeypatch):
    (file := tmp_path / "model").touch()
    file.chmod(0o640)
    group = 4321 if os.getuid() == 0 else max(os.getgroups(), key=lambda group: group != os.getgid())
    os.chown(file, -1, group)
    write_atomically({file: b"new"})
    assert (file.stat().st_gid, mode_of(file)) == (group, 0o640)
    monkeypatch.delattr(os, "chown")
    write_atomically({file: b"newer"})
    assert mode_of(file) == (0o640 if file.stat().st_gid == group else 0o600)


STOPPED = """
import os, signal, sys
from pathlib import Path
from dsml_flower.support.files import write_atomically
step, number, real = sys.argv[1], int(sys.argv[2]), getattr(os, sys.argv[1])
signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
setattr(os, step, lambda *arguments: (real(*arguments), signal.raise_signal(number)))
write_atomically({Path("model"): b"new", Path("report"): b"new"})
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
@pytest.mark.parametrize(("step", "left"), [("fsync", b"old"), ("replace", b"new")])
def test_a_signal_leaves_all_files_or_none_and_nothing_hidden(step, left, number, tmp_path):
    write_atomically({tmp_path / "model": b"old", tmp_path / "report": b"old"})
    done = subprocess.run(
        [sys.executable, "-c", STOPPED, step, str(number.value)],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(Path(files.__file__).parents[2])},
        capture_output=True,
    )
    assert (done.returncode, contents(tmp_path)) == (-number, {"model": left, "report": left})


def test_a_programs_own_signal_handlers_stay(tmp_path):
    before = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    write_atomically({tmp_path / "model": b""})
    assert [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)] == before


@pytest.mark.parametrize("code", [errno.EROFS, errno.EACCES, errno.ENOSPC])
def test_a_place_that_takes_no_file_is_found_before_the_work_and_explained_after(code, tmp_path, monkeypatch):
    def refuse(*arguments, **keywords):
        raise OSError(code, os.strerror(code))

    with monkeypatch.context() as read_only:
        read_only.setattr(os, "open", refuse)
        read_only.setattr(os, "unlink", refuse)
        for attempt in (require_writable, require_writable_file, lambda path: write_atomically({path: b""})):
            with pytest.raises(InputError, match=f"Cannot write.*out: {os.strerror(code)}. Choose"):
                attempt(tmp_path / "out")


def test_what_cannot_be_replaced_is_found_before_the_work(tmp_path, monkeypatch):
    (tmp_path / "folder").mkdir()
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "locked").touch()
    monkeypatch.setattr(os, "access", lambda path, how: path.name != "locked")  # nothing is read-only to root
    for name, words in (("folder", "a folder"), ("loop", "links"), ("locked", "read-only"), ("locked/x", "directory")):
        with pytest.raises(InputError, match=words):
            require_writable(tmp_path, "fine", name)
        with pytest.raises(InputError, match=words):
            write_atomically({tmp_path / "fine": b"", tmp_path / name: b""})
    assert {path.name for path in tmp_path.iterdir()} == {"folder", "loop", "locked"}


def test_the_trial_makes_nothing(tmp_path):
    require_writable(tmp_path / "new" / "out", "model")
    assert contents(tmp_path) == {}


@pytest.mark.parametrize("version", ['"1"', "'2'", "0", "-1", "1.5", "nan", "inf", "true", "[1]", "2024-01-01"])
def test_a_malformed_version_is_not_taken_for_a_newer_one(version, tmp_path):
    (path := tmp_path / "study.toml").write_text(f"format-version = {version}")
    with pytest.raises(InputError, match=r"without quotes. Write format-version = 1\.$"):
        read_settings(path, 1)
