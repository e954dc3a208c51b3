"""Refuses requests that another site has caused, and keeps pages from loading anything foreign."""

from collections.abc import Collection
from urllib.parse import urlsplit

from aiohttp import web

from stream.runtime.listening import is_loopback

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
        " connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
}


def check_source(request: web.Request, host_names: Collection[str]) -> None:
    host = request.headers.get("Host", "").lower()
    if not _is_ours(host, request, host_names):
        raise web.HTTPForbidden(text="Unknown Host. If it is ours, add it to SEPSIS_BOARD_HOSTS.")
    origin = request.headers.get("Origin")
    is_foreign = origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}")
    if request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site"):
        # A link from a pager or a patient record may open a page; it cannot read it.
        is_link = request.method == "GET" and request.headers.get("Sec-Fetch-Dest") == "document"
        is_foreign |= not is_link
    if is_foreign:
        raise web.HTTPForbidden(text="Requests from other origins are refused.")


def _is_ours(host: str, request: web.Request, host_names: Collection[str]) -> bool:
    try:
        parts = urlsplit(f"//{host}")
    except ValueError:
        return False
    if parts.hostname is None or parts.netloc != host or "@" in host:
        return False
    own_address, *_ = request.get_extra_info("sockname") or [None]
    return is_loopback(parts.hostname) or parts.hostname in (own_address, *host_names)
