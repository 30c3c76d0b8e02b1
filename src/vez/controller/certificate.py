"""The certificate of the webhooks on loopback. It is kept in a Secret, so that every replica presents the same."""

import contextlib
import datetime
import ipaddress
import ssl
import tempfile
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from msgspec import field

from vez import kube
from vez.api.kinds import Kind
from vez.api.meta import ObjectMeta
from vez.api.model import Model

SECRET_NAME = "vez-webhook-certificate"


class Secret(Model, kw_only=True):
    metadata: ObjectMeta
    data: dict[str, bytes] = field(default_factory=dict)


SECRET = Kind("Secret", "", "v1", "secrets", True, Secret)


class Certificate(NamedTuple):
    tls: ssl.SSLContext
    """For the server."""
    pem: bytes
    """What its clients must trust."""


async def shared(client: kube.Client, namespace: str, address: str) -> Certificate:
    """The one in the Secret. If there is none, or it is damaged, a new one for this IP address is put there."""
    while True:
        try:
            secret = await client.get(SECRET, namespace, SECRET_NAME)
        except kube.NotFound:
            secret = Secret(metadata=ObjectMeta(name=SECRET_NAME))
        with contextlib.suppress(KeyError, ssl.SSLError):
            return _load(secret.data)
        secret.data = _self_signed(address)
        with contextlib.suppress(kube.AlreadyExists, kube.Conflict):  # Another replica was quicker.
            if secret.metadata.resource_version:
                await client.put(SECRET, namespace, SECRET_NAME, secret)
            else:
                await client.create(SECRET, namespace, secret)


def _load(files: dict[str, bytes]) -> Certificate:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.TemporaryDirectory() as folder:  # `ssl` loads keys only from files.
        chain = Path(folder, "chain.pem")
        chain.write_bytes(files["tls.key"] + files["tls.crt"])
        context.load_cert_chain(chain, password="")
    return Certificate(context, files["tls.crt"])


def _self_signed(address: str) -> dict[str, bytes]:
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "vez webhooks")])
    now = datetime.datetime.now(datetime.UTC)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(hours=1))
        .not_valid_after(now + datetime.timedelta(days=3650))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    return {
        "tls.crt": certificate.public_bytes(pem),
        "tls.key": key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
    }
