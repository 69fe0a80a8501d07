"""The consortium's own authority, which the sites pin, and the coordinator's certificate, which it signs."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from dsml_flower.engines.consortium.protocol import ip_of
from dsml_flower.support.files import write_atomically

AUTHORITY, SERVER = "authority.pem", "server.pem"  # each holds a private key and its certificate
AUTHORITY_DAYS, SERVER_DAYS, WARNING_DAYS = 7305, 365, 30
_PEM = serialization.Encoding.PEM


def make_authority(folder: Path) -> None:
    key = ec.generate_private_key(ec.SECP256R1())
    signs = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    _write(folder / AUTHORITY, "authority", key, key, AUTHORITY_DAYS, [x509.BasicConstraints(True, 0), signs])


def issue(folder: Path, host: str, days: int = SERVER_DAYS) -> None:
    signer = serialization.load_pem_private_key((folder / AUTHORITY).read_bytes(), None)
    assert isinstance(signer, ec.EllipticCurvePrivateKey)
    name = x509.DNSName(host) if (ip := ip_of(host)) is None else x509.IPAddress(ip)
    extensions = [
        x509.BasicConstraints(False, None),
        x509.SubjectAlternativeName([name]),
        x509.ExtendedKeyUsage([x509.oid.ExtendedKeyUsageOID.SERVER_AUTH]),
    ]
    _write(folder / SERVER, "coordinator", ec.generate_private_key(ec.SECP256R1()), signer, days, extensions)


def _write(
    path: Path,
    subject: str,
    key: ec.EllipticCurvePrivateKey,
    signer: ec.EllipticCurvePrivateKey,
    days: int,
    extensions: list[x509.ExtensionType],
) -> None:
    now, named = datetime.now(UTC), x509.Name.from_rfc4514_string
    certificate = x509.CertificateBuilder(
        named("CN=dsml-flower authority"),
        named(f"CN=dsml-flower {subject}"),
        key.public_key(),
        x509.random_serial_number(),
        now - timedelta(2),  # so that a clock that is hours wrong is told so, and not that the certificate is
        now + timedelta(days),
    )
    identifiers = [
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
    ]
    for one in (*extensions, *identifiers):
        certificate = certificate.add_extension(one, isinstance(one, x509.BasicConstraints | x509.KeyUsage))
    secret = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    write_atomically({path: secret + certificate.sign(signer, hashes.SHA256()).public_bytes(_PEM)}, 0o600)


def public_authority(folder: Path) -> str:
    return x509.load_pem_x509_certificate((folder / AUTHORITY).read_bytes()).public_bytes(_PEM).decode()


def fingerprint_of(authority: str) -> str:
    return x509.load_pem_x509_certificate(authority.encode()).fingerprint(hashes.SHA256()).hex()[:32]


def end_of(folder: Path, name: str = SERVER) -> datetime:
    return x509.load_pem_x509_certificate((folder / name).read_bytes()).not_valid_after_utc


def warnings(folder: Path) -> list[str]:
    remedies = {
        SERVER: ("The coordinator's certificate", f"Run: dsml-flower consortium renew {folder}"),
        AUTHORITY: ("The consortium's authority", "Start a new consortium, and invite the sites again."),
    }
    now = datetime.now(UTC)
    return [
        f"{what} {'ended' if end < now else 'ends'} on {end:%Y-%m-%d}, and without it no site can connect. {remedy}"
        for name, (what, remedy) in remedies.items()
        if (end := end_of(folder, name)) < now + timedelta(WARNING_DAYS)
    ]
