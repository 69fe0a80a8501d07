"""Pairwise one-time masking (Bonawitz and others, CCS 2017), without its recovery from drop-outs.

Each pair of sites derives a pad that one adds and the other subtracts, so pads cancel in the total and nowhere else.
docs/security.md gives the scheme, and says whom it trusts.
"""

import hashlib
import hmac
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF, HKDFExpand

from dsml_flower.protocol import ring
from dsml_flower.protocol.declarations import summed_fields
from dsml_flower.protocol.messages import Peer, Sums, Total
from dsml_flower.support.errors import RunError
from dsml_flower.support.serialisation.arrays import checked
from dsml_flower.support.serialisation.json import to_json
from dsml_flower.support.text import quoted

# So many zeros are masked after each field. If the sites were told different things, the pads do not cancel,
# and the total of these zeros shows it.
_CHECK_ZEROS = 2
_KEY_BYTES = 32


class PairKey(NamedTuple):
    """What a site shares with one other site."""

    adds: bool  # whether this site adds the pad, which the other then subtracts
    key: bytes


def key_fingerprint(public_key: str) -> str:
    """Return a short digest of a public key, by which an operator lists the sites that it will mask with."""
    return hashlib.sha256(bytes.fromhex(public_key)).hexdigest()[:32]


class SiteKey:
    """A site's X25519 key, from which its nonces and the keys that it shares with other sites are derived."""

    def __init__(self, secret: bytes) -> None:
        self._secret = secret
        self._private = X25519PrivateKey.from_private_bytes(secret)
        self.public = self._private.public_key().public_bytes_raw().hex()

    def nonce(self, circumstances: str) -> str:
        """Return a nonce that changes with the `circumstances`, and says nothing of them."""
        key = HKDF(SHA256(), _KEY_BYTES, None, b"dsml-flower nonce").derive(self._secret)
        return hmac.digest(key, circumstances.encode(errors="backslashreplace"), "sha256").hex()

    def pair_keys(self, site_name: str, peers: Sequence[Peer]) -> list[PairKey]:
        """Return the key that this site shares with each other one. Each depends on the whole list of `peers`."""
        roster_digest = hashlib.sha256(to_json(tuple[Peer, ...], tuple(peers)).encode()).digest()
        keys = []
        for peer in peers:
            if peer.name == site_name:
                continue
            public_key = X25519PublicKey.from_public_bytes(bytes.fromhex(peer.key))
            shared_secret = self._private.exchange(public_key)
            key = HKDF(SHA256(), _KEY_BYTES, roster_digest, b"dsml-flower pair").derive(shared_secret)
            keys.append(PairKey(adds=site_name < peer.name, key=key))
        return keys


def mask(reply: Total, pair_keys: Sequence[tuple[bool, bytes]], request: bytes, weight: int = 1) -> Total:
    """Return the reply with each summed field multiplied by `weight`, and covered by a pad for each other site.

    `request` is the digest of all that was asked, the job included. The fields follow each other in one stream.
    """
    fields = {}
    for name in summed_fields(type(reply)):
        values = getattr(reply, name)
        if not isinstance(values, np.ndarray):
            raise ValueError(f"{quoted(name)} is no array")
        # Each value becomes a wide integer, as a row of 32-bit words (limbs), so that the pads cancel exactly.
        fields[name] = ring.limbs_of(np.append(values * weight, np.zeros(_CHECK_ZEROS, values.dtype)))
    pads = _summed_pads(pair_keys, request, sum(limbs.size for limbs in fields.values()))
    masked: dict[str, Any] = {}
    for name, limbs in fields.items():
        limbs += pads[: limbs.size].reshape(limbs.shape)
        pads = pads[limbs.size :]
        masked[name] = ring.carried(limbs)
    return replace(reply, **masked)


def _summed_pads(pair_keys: Sequence[tuple[bool, bytes]], request: bytes, n_limbs: int) -> np.ndarray:
    """Return the pads that this site adds, less those that it subtracts. With many sites, this is most of its work."""
    pads = np.zeros(n_limbs, np.int64)
    zero_bytes = bytes(ring.LIMB_BYTES * n_limbs)  # Encrypting zeros gives the key stream itself.
    from_zero = modes.CTR(bytes(16))
    for adds, key in pair_keys:
        stream_key = HKDFExpand(SHA256(), _KEY_BYTES, request).derive(key)
        pad = np.frombuffer(Cipher(algorithms.AES(stream_key), from_zero).encryptor().update(zero_bytes), "<u4")
        if adds:
            pads += pad
        else:
            pads -= pad
    return pads


def require_masked(reply: Sums, shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Raise ValueError unless each summed field has the form of a masked array of its shape."""
    for name in summed_fields(type(reply)):
        limbs = checked(vars(reply), name, (math.prod(shapes[name]) + _CHECK_ZEROS, None), "u")
        if limbs.dtype.itemsize != ring.LIMB_BYTES or limbs.shape[1] not in (ring.FLOAT_LIMBS, ring.EXACT_LIMBS):
            raise ValueError(f"{quoted(name)} is not masked")


def unmasked_total(replies: Collection[Sums], name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Add one field over all sites' masked replies. Raise RunError if the pads do not cancel."""
    summands = [getattr(reply, name) for reply in replies]
    total = np.zeros(summands[0].shape, np.int64)
    for summand in summands:
        if summand.shape == total.shape:  # One of another shape is left out, and so fails the check below.
            total += summand
    if ring.carried(total[-_CHECK_ZEROS:]).any():
        raise RunError(
            "The sites' masks do not cancel, so there is no total: they were not all given the same request and the "
            "same list of sites, or a reply was altered on its way. Run the study again."
        )
    return ring.values_of(total[:-_CHECK_ZEROS]).reshape(shape)
