"""Pairwise one-time masking (Bonawitz and others, CCS 2017), without its recovery from drop-outs.

Each pair of sites derives a pad that one adds and the other subtracts, so pads cancel in the total and nowhere else.
docs/security.md gives the scheme, and says whom it trusts.
"""

import hashlib
import hmac
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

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

_ZEROS = 2  # masked with each field. Sites that were told different things add up to noise, which these show


def key_fingerprint(public_key: str) -> str:
    return hashlib.sha256(bytes.fromhex(public_key)).hexdigest()[:32]


class SiteKey:
    def __init__(self, secret: bytes) -> None:
        self._secret, self._private = secret, X25519PrivateKey.from_private_bytes(secret)
        self.public = self._private.public_key().public_bytes_raw().hex()

    def nonce(self, circumstances: str) -> str:
        """It says nothing of the `circumstances`, and changes with them."""
        key = HKDF(SHA256(), 32, None, b"dsml-flower nonce").derive(self._secret)
        return hmac.digest(key, circumstances.encode(errors="backslashreplace"), "sha256").hex()

    def pair_keys(self, own: str, peers: Sequence[Peer]) -> list[tuple[bool, bytes]]:
        """For each other site, whether this one adds their pad, and the key that the two share under this roster."""
        roster = hashlib.sha256(to_json(tuple[Peer, ...], tuple(peers)).encode()).digest()
        others = [peer for peer in peers if peer.name != own]
        secrets = (self._private.exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(one.key))) for one in others)
        keys = (HKDF(SHA256(), 32, roster, b"dsml-flower pair").derive(secret) for secret in secrets)
        return [(own < peer.name, key) for peer, key in zip(others, keys, strict=True)]


def mask(reply: Total, pair_keys: Sequence[tuple[bool, bytes]], request: bytes, weight: int = 1) -> Total:
    """`request` is the digest of all that was asked, the job included. The fields follow each other in one stream."""
    streams = []
    for adds, key in pair_keys:
        stream_key = HKDFExpand(SHA256(), 32, request).derive(key)
        streams.append((adds, Cipher(algorithms.AES(stream_key), modes.CTR(bytes(16))).encryptor()))
    masked: dict[str, Any] = {}
    for name in summed_fields(type(reply)):
        if not isinstance(values := getattr(reply, name), np.ndarray):
            raise ValueError(f"{quoted(name)} is no array")
        limbs = ring.limbs_of(np.append(values * weight, np.zeros(_ZEROS, values.dtype)))
        nothing = bytes(4 * limbs.size)
        for adds, stream in streams:
            pad = stream.update(nothing)
            (np.add if adds else np.subtract)(limbs, np.frombuffer(pad, "<u4").reshape(limbs.shape), out=limbs)
        masked[name] = ring.carried(limbs)
    return replace(reply, **masked)


def require_masked(reply: Sums, shapes: Mapping[str, tuple[int, ...]]) -> None:
    for name in summed_fields(type(reply)):
        limbs = checked(vars(reply), name, (math.prod(shapes[name]) + _ZEROS, None), "u")
        if limbs.dtype.itemsize != 4 or limbs.shape[1] not in (ring.FLOAT_LIMBS, ring.EXACT_LIMBS):
            raise ValueError(f"{quoted(name)} is not masked")


def unmasked_total(replies: Collection[Sums], name: str, shape: tuple[int, ...]) -> np.ndarray:
    parts = [getattr(reply, name) for reply in replies]
    total = np.zeros(parts[0].shape, np.int64)
    for part in (one for one in parts if one.shape == total.shape):
        total += part
    if ring.carried(total[-_ZEROS:]).any():
        raise RunError(
            "The sites' masks do not cancel, so there is no total: they were not all given the same request and the "
            "same list of sites, or a reply was altered on its way. Run the study again."
        )
    return ring.values_of(total[:-_ZEROS]).reshape(shape)
