"""Certificates, and TLS in front of a server on loopback."""

import contextlib
import datetime
import ipaddress
import pathlib
import select
import socket
import ssl
import threading
import urllib.parse
import uuid

import fixtures
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

_PEM = serialization.Encoding.PEM
_DAY = datetime.timedelta(days=1)


class Authority(fixtures.Fixture):
    """A CA, whose certificate is in the file ``path``."""

    def _setUp(self):
        self._folder = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name()
        signing = x509.KeyUsage(*[False] * 5, True, True, False, False)
        own = self._signed(
            self._name, self._key, x509.BasicConstraints(True, 0), signing
        )
        self.path = str(self._folder / "ca.pem")
        pathlib.Path(self.path).write_bytes(own)

    def context(self, address):
        """For a server that is to be known by this IP address."""
        key = ec.generate_private_key(ec.SECP256R1())
        names = [x509.IPAddress(ipaddress.ip_address(address))]
        chain = self._folder / f"{address}.pem"
        chain.write_bytes(
            self._signed(_name(), key, x509.SubjectAlternativeName(names))
            + key.private_bytes(
                _PEM,
                serialization.PrivateFormat.PKCS8,
                serialization.NoEncryption(),
            )
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(chain)
        return context

    def _signed(self, name, key, *extensions):
        now, public = datetime.datetime.now(datetime.UTC), key.public_key()
        builder = x509.CertificateBuilder(
            self._name,
            name,
            public,
            x509.random_serial_number(),
            now - _DAY,
            now + _DAY,
        )
        for extension in extensions:
            builder = builder.add_extension(extension, critical=True)
        for identifier in (
            x509.SubjectKeyIdentifier.from_public_key(public),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(
                self._key.public_key()
            ),
        ):
            builder = builder.add_extension(identifier, critical=False)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(_PEM)


def _name():
    return x509.Name.from_rfc4514_string(f"CN={uuid.uuid4().hex}")


class Terminator(fixtures.Fixture):
    """TLS at ``address``, passed on in the clear to the server of a URL.

    ``context`` may be replaced while it runs.
    """

    def __init__(self, url, context, host="127.0.0.1"):
        self.context, self._host = context, host
        self._port = urllib.parse.urlsplit(url).port

    def _setUp(self):
        self._door = socket.create_server((self._host, 0))
        self.address = f"{self._host}:{self._door.getsockname()[1]}"
        self._closed = threading.Event()
        threading.Thread(target=self._serve, daemon=True).start()
        self.addCleanup(self._door.close)
        self.addCleanup(self.close)

    def close(self):
        self._closed.set()
        with contextlib.suppress(OSError):
            self._door.shutdown(socket.SHUT_RDWR)

    def _serve(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(
                    target=self._pass_on,
                    args=self._door.accept()[:1],
                    daemon=True,
                ).start()

    def _pass_on(self, plain):
        with (
            contextlib.suppress(OSError),
            self.context.wrap_socket(plain, server_side=True) as near,
            socket.create_connection(("127.0.0.1", self._port)) as far,
        ):
            other = {near: far, far: near}
            while not self._closed.is_set():
                for source in select.select(list(other), [], [], 0.05)[0]:
                    if not (data := source.recv(65536)):
                        return
                    other[source].sendall(data)
