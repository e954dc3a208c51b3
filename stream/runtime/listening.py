"""Taking connections: ports, TLS, and which addresses are this machine's own."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import ip_address
from pathlib import Path

from aiohttp import web

from stream.runtime.errors import CannotRunError


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def server_tls(
    certificate: Path | None, key: Path | None, client_ca: Path | None = None
) -> ssl.SSLContext | None:
    """None without a certificate. Raises OSError for a file that is not PEM."""
    if certificate is None:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key, password="")  # never wait at a prompt
    if client_ca:
        context.load_verify_locations(client_ca)
        context.verify_mode = ssl.CERT_REQUIRED
    return context


@contextmanager
def binding(host: str, port: int, setting: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"Cannot listen on {host}:{port} ({setting}): {error.strerror}"
        raise CannotRunError(cause) from None


async def start_runner(application: web.Application) -> web.AppRunner:
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)  # URLs hold ids
    await runner.setup()
    return runner


async def listen(
    application: web.Application,
    host: str,
    *ports: int,
    tls: ssl.SSLContext | None = None,
    setting: str = "--web-port",
) -> web.AppRunner:
    """Serve on the first of the ports that is free. Raises CannotRunError if none is."""
    runner = await start_runner(application)
    for port in ports:
        try:
            with binding(host, port, setting):
                await web.TCPSite(runner, host, port, ssl_context=tls).start()
            break
        except CannotRunError:
            if port == ports[-1]:
                await runner.cleanup()
                raise
    return runner
