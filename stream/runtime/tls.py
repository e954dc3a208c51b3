"""TLS for a connection that we open."""

import ssl
from pathlib import Path


def client_tls(ca: Path | None, certificate: Path | None, key: Path | None) -> ssl.SSLContext:
    """Trusts the system's authorities unless given one. Raises ssl.SSLError for what is not PEM."""
    context = ssl.create_default_context(cafile=ca)
    if certificate:
        context.load_cert_chain(certificate, key, password="")  # never wait at a prompt
    return context
