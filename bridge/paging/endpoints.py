"""What every way out shares: secrets from the environment, the proxy, and how long to wait."""

import os
from typing import Annotated
from urllib.request import getproxies, proxy_bypass

from pydantic import AfterValidator, HttpUrl

REQUEST_SECONDS = 10


def _check_is_set(name: str) -> str:
    value = os.environ.get(name, "").strip()
    if not (value and value.isascii() and value.isprintable()):
        # The name is not quoted: it may be the secret itself, put here by mistake.
        raise ValueError("must name an environment variable that is set, to one line of ASCII")
    return name


Secret = Annotated[str, AfterValidator(_check_is_set)]


def secret(name: str) -> str:
    return os.environ[name].strip()


def proxy_for(url: HttpUrl) -> str | None:
    """HTTPS_PROXY, less NO_PROXY. Plain HTTP never goes through a proxy, which could read it."""
    if url.scheme != "https" or proxy_bypass(f"{url.host}:{url.port}"):
        return None
    proxy = getproxies().get("https")
    return proxy if proxy is None or "://" in proxy else f"http://{proxy}"
