"""A site's lasting key, and its entry in the roster: the list of a masked study's sites that each is sent.

Each pair of sites derives its one-time masks (*pads*) from their keys, the whole roster and the request. If one pad
covered two different replies, their difference could be read. So each entry has a nonce that changes with whatever
could change the site's reply to the same request.
"""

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
_SECRET_BYTES = 32
_LIBRARIES = ("dsml-flower", "numpy", "scipy", "numba", "pandas", "pyarrow")


def secret_in(folder: Path) -> bytes:
    """Return the secret of the site's key. It is made on first use, for the site's own account alone."""
    path = folder / FILE_NAME
    if not path.exists():
        keep(folder, secrets.token_bytes(_SECRET_BYTES))
    with suppress(OSError, ValueError, LookupError, TypeError):
        stored = json.loads(path.read_text())
        secret = bytes.fromhex(stored["x25519"])
        if stored["format_version"] == FORMAT_VERSION and len(secret) == _SECRET_BYTES:
            return secret
    raise InputError(
        f"its {FILE_NAME} cannot be read, or is of a later release. Its operator should restore it, or delete it to "
        f"get a new key."
    )


def keep(folder: Path, secret: bytes) -> None:
    """Write the secret to the site's folder, where only its own account can read it."""
    text = json.dumps({"format_version": FORMAT_VERSION, "x25519": secret.hex()})
    write_atomically({folder / FILE_NAME: text.encode()}, 0o600)


def key_of(rows: Rows) -> SiteKey:
    """Return the site's key: from the secret that it was given, or else from the one in its folder."""
    if rows.site.secret is None and rows.site.out is None:
        raise InputError("it has no folder to keep a key for masking in. Give add_handlers one, with out=.")
    return SiteKey(rows.site.secret or secret_in(rows.site.out or Path()))


def roster_line(rows: Rows, key: SiteKey) -> Peer:
    """Return the site's entry in the roster: its name, public key, nonce, and bounds on its number of patients."""
    site = rows.site
    n_patients = rows.table.patients()
    state = (rows.fingerprint, site.policy, site.device, site.settings, name_of_memory(rows), _machine())
    bounds = Bounds(n_patients, n_patients)
    if rows.tells_roughly:
        bounds = FEW_LOOK_LIKE_NONE.bounds(n_patients, site.policy)
    return Peer(name=site.name, key=key.public, nonce=key.nonce(repr(state)), patients=bounds)


@cache
def _machine() -> tuple[str, ...]:
    """Return the facts of this machine and its libraries that could change the last digit of a sum."""
    return platform.machine(), platform.python_version(), *_processor(), *map(version, _LIBRARIES)


def _processor() -> list[str]:
    """Return the processor's model and instruction sets, without what varies from one moment to the next."""
    cpuinfo = Path("/proc/cpuinfo")
    if not cpuinfo.exists():
        return [platform.processor()]
    lines = cpuinfo.read_text().splitlines()
    return sorted({line for line in lines if line.startswith(("model name", "flags", "Features", "CPU part"))})
