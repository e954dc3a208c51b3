"""Proxies on loopback, in front of a test's own servers."""

import asyncio
import contextlib
import ssl
import threading
from concurrent.futures import Future

import trustme


@contextlib.contextmanager
def moving_address(ports):
    """As a managed Redis's name: new connections go to the last of `ports`, and old ones stay."""
    with _relay(ports) as port:
        yield f"redis://127.0.0.1:{port}/0"


@contextlib.contextmanager
def tls_proxy(port):
    """Ends TLS in front of a board on this machine, and passes on all else. Gives its address."""
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("localhost").configure_cert(tls)
    with _relay([port], tls) as own_port:
        yield f"https://localhost:{own_port}"


@contextlib.contextmanager
def _relay(ports, tls=None):
    async def pump(reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(65_536):
                writer.write(data)

    async def forward(reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            theirs = await asyncio.open_connection("127.0.0.1", ports[-1])
            await asyncio.gather(pump(reader, theirs[1]), pump(theirs[0], writer))

    async def serve():
        async with await asyncio.start_server(forward, "127.0.0.1", 0, ssl=tls) as server:
            port.set_result(server.sockets[0].getsockname()[1])
            await asyncio.wrap_future(done)

    port, done = Future(), Future()
    threading.Thread(target=asyncio.run, args=(serve(),), daemon=True).start()
    try:
        yield port.result()
    finally:
        done.set_result(None)
