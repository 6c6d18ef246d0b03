"""A test authority, TLS in front of the practice venue, and a CONNECT proxy. All on loopback."""

import asyncio
import base64
import ssl
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM
NAMES = ("localhost", "venue.test")  # Only the proxy below knows the second.


class Authority:
    def __init__(self, folder, name):
        self._folder, self._key = folder, ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name.from_rfc4514_string(f"CN={name}")
        usage = x509.KeyUsage(*[False] * 5, True, True, False, False)
        self.file = folder / f"{name}.pem"
        self.file.write_bytes(
            self._issue(self._name, self._key, 1, x509.BasicConstraints(True, None), usage)
        )

    def server_context(self, names=NAMES, days_left=1):
        key, file = ec.generate_private_key(ec.SECP256R1()), self._folder / "server.pem"
        subject = x509.Name.from_rfc4514_string("CN=server")
        hosts = x509.SubjectAlternativeName([x509.DNSName(name) for name in names])
        plain = key.private_bytes(
            PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        file.write_bytes(self._issue(subject, key, days_left, hosts) + plain)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(file)
        return context

    def _issue(self, subject, key, days_left, *extensions):
        now = datetime.now(UTC)
        draft = x509.CertificateBuilder(
            self._name,
            subject,
            key.public_key(),
            x509.random_serial_number(),
            now - timedelta(9),
            now + timedelta(days_left),
        )
        for extension in (
            *extensions,
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ):
            draft = draft.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        return draft.sign(self._key, hashes.SHA256()).public_bytes(PEM)


class _Relay:
    """Runs on the practice venue's own loop, and passes bytes on to one loopback port."""

    def __init__(self, practice, to_port, context=None):
        self._loop, self._to_port, self._writers = practice._loop, to_port, set()
        self._server = self._run(asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=context))
        self.port = self._server.sockets[0].getsockname()[1]

    def cut(self):
        async def cut():
            for writer in self._writers:
                writer.transport.abort()

        self._run(cut())

    def close(self):
        self._loop.call_soon_threadsafe(self._server.close)
        self.cut()

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(10)

    async def _admits(self, reader, writer):
        return True

    async def _serve(self, reader, writer):
        self._writers.add(writer)
        with suppress(OSError, EOFError, asyncio.CancelledError):
            if await self._admits(reader, writer):
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._to_port)
                await asyncio.gather(_pipe(reader, far_writer), _pipe(far_reader, writer))
        writer.close()


async def _pipe(reader, writer):
    with suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)
    writer.close()


class TlsFront(_Relay):
    def __init__(self, practice, context):
        self._context, listening = context, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        listening.sni_callback = lambda link, *_: setattr(link, "context", self._context)
        super().__init__(practice, int(practice.url.rpartition(":")[2]), listening)
        practice._venue._hosts |= {f"{name}:{self.port}" for name in NAMES}
        self.url, self.far_url = (f"https://{name}:{self.port}" for name in NAMES)

    def show(self, context):
        """Changes the certificate, and ends the connections that saw the old one."""
        self._context = context
        self.cut()


class ConnectProxy(_Relay):
    """Takes every tunnel to the TLS front, whatever name it asks for."""

    def __init__(self, practice, front, login):
        self._login, self.tunnels = base64.b64encode(login.encode()), []
        super().__init__(practice, front.port)

    async def _admits(self, reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        is_known = b"Proxy-Authorization: Basic " + self._login + b"\r\n" in head
        self.tunnels.append(head.decode().partition(" HTTP/")[0])
        writer.write(b"HTTP/1.1 %d X\r\n\r\n" % (200 if is_known else 407))
        return is_known
