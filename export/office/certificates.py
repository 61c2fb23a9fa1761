"""The office's own authority, which enrolled vehicles trust, and the certificate that it signs for the servers."""

import ipaddress
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, load_pem_private_key
from cryptography.x509.oid import ExtendedKeyUsageOID

from export.fleet.office_folder import OfficeFolder
from firmware_bridge.files import write_file

# A gateway's clock stands still while it is off, and a fleet cannot be fitted again because a date has passed.
_VALID = datetime(2020, 1, 1, tzinfo=UTC), datetime.now(UTC) + timedelta(days=30 * 365)
_AUTHORITY = x509.Name.from_rfc4514_string("CN=roadwatch office authority")
_SIGNS_CERTIFICATES = x509.KeyUsage(False, False, False, False, False, True, True, False, False)


def server_certificate(folder: OfficeFolder, hosts: Iterable[str]) -> Path:
    """Return a file with a new certificate for these names, and its key. The authority is made once."""
    key_file, server_file = folder.path / "authority-key.pem", folder.path / "server.pem"
    if not folder.authority.exists():
        key = ec.generate_private_key(ec.SECP256R1())
        write_file(key_file, _pem(key), 0o600)
        authority = _unsigned(_AUTHORITY, key, key).add_extension(_SIGNS_CERTIFICATES, critical=True)
        write_file(folder.authority, authority.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM))
    signer, key = load_pem_private_key(key_file.read_bytes(), None), ec.generate_private_key(ec.SECP256R1())
    assert isinstance(signer, ec.EllipticCurvePrivateKey)
    server = _unsigned(x509.Name.from_rfc4514_string("CN=roadwatch office"), key, signer)
    server = server.add_extension(x509.SubjectAlternativeName(map(_name, sorted(set(hosts)))), critical=False)
    server = server.add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
    write_file(server_file, server.sign(signer, hashes.SHA256()).public_bytes(Encoding.PEM) + _pem(key), 0o600)
    return server_file


def _unsigned(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, signer: ec.EllipticCurvePrivateKey
) -> x509.CertificateBuilder:
    """Python 3.13 refuses a certificate that lacks any of these extensions."""
    return (
        x509.CertificateBuilder(_AUTHORITY, subject, key.public_key(), x509.random_serial_number(), *_VALID)
        .add_extension(x509.BasicConstraints(key is signer, 0 if key is signer else None), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
    )


def _name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
