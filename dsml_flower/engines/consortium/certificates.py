"""The consortium's own authority, which the sites pin, and the coordinator's certificate, which it signs."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from dsml_flower.engines.consortium.protocol import ip_of
from dsml_flower.support.files import write_atomically

# Each of these files holds a private key and its certificate.
AUTHORITY = "authority.pem"
SERVER = "server.pem"
AUTHORITY_DAYS = 7305  # Twenty years.
SERVER_DAYS = 365
WARNING_DAYS = 30
_BACKDATED_DAYS = 2  # A site whose clock is hours wrong is then told so, and not that the certificate is wrong.
_PEM = serialization.Encoding.PEM


def make_authority(folder: Path) -> None:
    """Write the authority's key and its self-signed certificate."""
    key = ec.generate_private_key(ec.SECP256R1())
    usage = x509.KeyUsage(
        digital_signature=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=True,
        crl_sign=True,
        encipher_only=False,
        decipher_only=False,
    )
    extensions = [x509.BasicConstraints(ca=True, path_length=0), usage]
    _write(folder / AUTHORITY, "authority", key, key, AUTHORITY_DAYS, extensions)


def issue(folder: Path, host: str, days: int = SERVER_DAYS) -> None:
    """Write a new key for the coordinator, with a certificate for `host` that the authority signs."""
    signer = serialization.load_pem_private_key((folder / AUTHORITY).read_bytes(), None)
    assert isinstance(signer, ec.EllipticCurvePrivateKey)
    ip = ip_of(host)
    name = x509.DNSName(host) if ip is None else x509.IPAddress(ip)
    extensions = [
        x509.BasicConstraints(ca=False, path_length=None),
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
    """Write `key` and its certificate, signed by `signer`, to a file that only its owner can read."""
    now = datetime.now(UTC)
    certificate = x509.CertificateBuilder(
        issuer_name=x509.Name.from_rfc4514_string("CN=dsml-flower authority"),
        subject_name=x509.Name.from_rfc4514_string(f"CN=dsml-flower {subject}"),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(_BACKDATED_DAYS),
        not_valid_after=now + timedelta(days),
    )
    identifiers = [
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
    ]
    for extension in (*extensions, *identifiers):
        is_critical = isinstance(extension, x509.BasicConstraints | x509.KeyUsage)
        certificate = certificate.add_extension(extension, is_critical)
    secret = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    write_atomically({path: secret + certificate.sign(signer, hashes.SHA256()).public_bytes(_PEM)}, 0o600)


def public_authority(folder: Path) -> str:
    """Return the authority's certificate as PEM text, without its private key."""
    return x509.load_pem_x509_certificate((folder / AUTHORITY).read_bytes()).public_bytes(_PEM).decode()


def fingerprint_of(authority: str) -> str:
    return x509.load_pem_x509_certificate(authority.encode()).fingerprint(hashes.SHA256()).hex()[:32]


def end_of(folder: Path, name: str = SERVER) -> datetime:
    """Return the time at which the certificate in the file `name` expires."""
    return x509.load_pem_x509_certificate((folder / name).read_bytes()).not_valid_after_utc


def warnings(folder: Path) -> list[str]:
    """Return a warning for each certificate that has expired, or soon will."""
    remedies = {
        SERVER: ("The coordinator's certificate", f"Run: dsml-flower consortium renew {folder}"),
        AUTHORITY: ("The consortium's authority", "Start a new consortium, and invite the sites again."),
    }
    now = datetime.now(UTC)
    sentences = []
    for name, (subject, remedy) in remedies.items():
        end = end_of(folder, name)
        if end < now + timedelta(WARNING_DAYS):
            verb = "ended" if end < now else "ends"
            sentences.append(f"{subject} {verb} on {end:%Y-%m-%d}, and without it no site can connect. {remedy}")
    return sentences
