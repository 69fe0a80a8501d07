"""A site's lasting key, and its line in a masked study's roster."""

import json
import platform
import secrets
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

from dsml_flower.disclosure.small_sites import FEW_LOOK_LIKE_NONE, Bounds
from dsml_flower.protocol.masking import SiteKey
from dsml_flower.protocol.messages import Peer
from dsml_flower.site.cohorts.guard import name_of_memory
from dsml_flower.site.site import Rows
from dsml_flower.support.errors import InputError
from dsml_flower.support.files import write_atomically

FILE_NAME = "site-key.json"
FORMAT_VERSION = 1
_LIBRARIES = ("dsml-flower", "numpy", "scipy", "numba", "pandas", "pyarrow")


def secret_in(folder: Path) -> bytes:
    """It is made on first use, for the site's own account alone."""
    if not (path := folder / FILE_NAME).exists():
        keep(folder, secrets.token_bytes(32))
    with suppress(OSError, ValueError, LookupError, TypeError):
        stored = json.loads(path.read_text())
        if stored["format_version"] == FORMAT_VERSION and len(secret := bytes.fromhex(stored["x25519"])) == 32:
            return secret
    raise InputError(
        f"its {FILE_NAME} cannot be read, or is of a later release. Its operator should restore it, or delete it to "
        f"get a new key."
    )


def keep(folder: Path, secret: bytes) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, "x25519": secret.hex()})
    write_atomically({folder / FILE_NAME: text.encode()}, 0o600)


def key_of(rows: Rows) -> SiteKey:
    if rows.site.secret is None and rows.site.out is None:
        raise InputError("it has no folder to keep a key for masking in. Give add_handlers one, with out=.")
    return SiteKey(rows.site.secret or secret_in(rows.site.out or Path()))


def own_line(rows: Rows, key: SiteKey) -> Peer:
    site, patients = rows.site, rows.table.patients()
    return Peer(
        name=site.name,
        key=key.public,
        nonce=key.nonce(
            repr((rows.fingerprint, site.policy, site.device, site.settings, name_of_memory(rows), _machine()))
        ),
        patients=FEW_LOOK_LIKE_NONE.bounds(patients, site.policy) if rows.tells_roughly else Bounds(patients, patients),
    )


@cache
def _machine() -> tuple[str, ...]:
    """Whatever could change the last digit of a sum."""
    about = Path("/proc/cpuinfo")
    lines = about.read_text().splitlines() if about.exists() else [platform.processor()]
    processor = {
        line for line in lines if not about.exists() or line.startswith(("model name", "flags", "Features", "CPU part"))
    }
    return platform.machine(), platform.python_version(), *sorted(processor), *map(version, _LIBRARIES)
