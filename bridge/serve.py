"""The bridge as a service: MLLP on one port; FHIR, health and metrics on another."""

import asyncio
from contextlib import AsyncExitStack, closing

import structlog
from aiohttp import web
from prometheus_client import Gauge

from bridge.budget import MemoryBudget
from bridge.erasure.identities import erase_identities
from bridge.fhir.endpoint import FhirEndpoint
from bridge.hl7.mllp import MllpServer
from bridge.ingest import Ingester
from bridge.settings import BridgeSettings
from bridge.site import Site
from stream.runtime.health import Health
from stream.runtime.listening import binding, start_runner
from stream.runtime.startup import run_with_chores

log = structlog.get_logger(__name__)

_HANDSHAKE_SECONDS = 10


async def serve_feeds(settings: BridgeSettings, site: Site) -> None:
    health = Health()
    registry = health.registry
    ingester = Ingester(settings, health, registry)
    budget = MemoryBudget()
    mllp = MllpServer(settings, site, ingester, budget)
    fhir = FhirEndpoint(settings, site, ingester, budget)
    gauge = Gauge("sepsis_bridge_connections", "Open connections", ["format"], registry=registry)
    gauge.labels("hl7").set_function(lambda: len(mllp.connections))
    gauge.labels("fhir").set_function(lambda: len(fhir.connections))

    application = web.Application()
    application.add_routes([*health.routes(), *fhir.routes()])
    runner = await start_runner(application)
    assert runner.server is not None
    host, mllp_host = settings.bridge_host, settings.mllp_host or settings.bridge_host
    listeners = (
        (mllp.connections.guard(mllp.protocol), mllp_host, settings.mllp_port, "MLLP"),
        (fhir.connections.guard(runner.server), host, settings.bridge_port, "BRIDGE"),
    )
    async with AsyncExitStack() as stack:
        stack.push_async_callback(runner.cleanup)
        for factory, address, port, name in listeners:
            tls = settings.tls(check_clients=name == "MLLP")
            with binding(address, port, f"SEPSIS_{name}_PORT"):
                server = await asyncio.get_running_loop().create_server(
                    factory,
                    address,
                    port,
                    ssl=tls,
                    ssl_handshake_timeout=_HANDSHAKE_SECONDS if tls else None,
                )
            stack.enter_context(closing(server))
        log.info(
            "listening",
            mllp=f"{mllp_host}:{settings.mllp_port}",
            fhir=f"{'https' if tls else 'http'}://{host}:{settings.bridge_port}/fhir",
        )
        work = asyncio.gather(ingester.work(), ingester.watch())
        await run_with_chores(work, erase_identities(settings))
