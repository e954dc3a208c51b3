"""An address that a test can move from one server to another."""

import asyncio
import contextlib
import threading

from scripts.servers import free_port


@contextlib.contextmanager
def moving_address(ports):
    """As a managed Redis's name: new connections go to the last of `ports`, and old ones stay."""

    async def pump(reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(65_536):
                writer.write(data)

    async def forward(reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            theirs = await asyncio.open_connection("127.0.0.1", ports[-1])
            await asyncio.gather(pump(reader, theirs[1]), pump(theirs[0], writer))

    async def serve():
        async with await asyncio.start_server(forward, "127.0.0.1", port):
            await asyncio.to_thread(done.wait)

    port, done = free_port(), threading.Event()
    threading.Thread(target=asyncio.run, args=(serve(),), daemon=True).start()
    try:
        yield f"redis://127.0.0.1:{port}/0"
    finally:
        done.set()
