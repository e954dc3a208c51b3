"""OAuth tokens for a FHIR server, and pages through a proxy that really carries them."""

import base64
import contextlib
import json
import select
import socket
import socketserver
import ssl
import threading
import time
from itertools import count
from urllib.parse import parse_qs

import pytest
import trustme
from joserfc import jwk, jwt

from tests.bridge.services import alert, start_pager
from tests.support.waiting import wait_for


@pytest.fixture
def proxy():
    """It tunnels to loopback only, and notes where."""

    class Tunnel(socketserver.StreamRequestHandler):
        def handle(self):
            method, target, _ = self.rfile.readline().decode().split()
            server.asked.append((method, target))
            while self.rfile.readline().strip():
                pass
            address = ("127.0.0.1", int(target.rpartition(":")[2]))
            with contextlib.suppress(OSError), socket.create_connection(address) as far:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                other = {far: self.connection, self.connection: far}
                while data := (end := select.select(other, [], [])[0][0]).recv(65_536):
                    other[end].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.asked, server.daemon_threads = [], True
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def issuing(server, seconds):
    numbers = count(1)
    server.status, fields = 200, {"token_type": "bearer", "expires_in": seconds}
    server.answer = lambda: json.dumps(fields | {"access_token": f"t{next(numbers)}"}).encode()
    return server


def fhir_table(ehr, issuer, keys):
    oauth = f'[receivers.ehr.oauth]\ntoken_url = "{issuer.url}token"\nclient_id = "sepsis"\n{keys}'
    return f'\n[receivers.ehr]\ntype = "fhir"\nurl = "{ehr.url}"\n{oauth}\n'


def bearers(ehr):
    return [request.headers["Authorization"].removeprefix("Bearer ") for request in ehr.requests]


def test_a_token_is_shared_and_renewed_when_it_is_refused_or_runs_out(cluster, receivers):
    ehr, issuer = receivers(), issuing(receivers(), 600)
    table = fhir_table(ehr, issuer, 'client_secret_env = "FHIR_TOKEN"')
    pager = start_pager(cluster, f'fallback = "ehr"{table}')
    cluster.send("alerts", [alert(f"e{number}") for number in range(10)])
    ehr.wait_for(10)
    (request,) = issuer.requests
    assert request.headers["Authorization"] == f"Basic {base64.b64encode(b'sepsis:token').decode()}"
    assert parse_qs(request.body.decode())["grant_type"] == ["client_credentials"]

    issuer.status, issuer.answer = 401, lambda: b'{"error": "invalid_client"}'
    ehr.script = [(401, {})]
    cluster.send("alerts", [alert("revoked")])
    wait_for(lambda: "invalid_client" in pager.log)
    issuing(issuer, 1)
    ehr.wait_for(11)
    time.sleep(1)
    cluster.send("alerts", [alert("later")])
    ehr.wait_for(12)
    assert bearers(ehr)[-2:] == ["t1", "t2"]


@pytest.mark.parametrize(
    ("kind", "size", "alg"), [("RSA", 2048, "RS384"), ("EC", "P-384", "ES384")]
)
def test_https_and_its_signed_assertion_go_through_the_proxy_and_plain_http_never(
    kind, size, alg, cluster, receivers, proxy, tmp_path
):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca")
    key = jwk.generate_key(kind, size)
    (tmp_path / "key").write_bytes(key.as_pem(private=True))
    ehr, issuer, far, near = (
        receivers(tls),
        issuing(receivers(tls), 570),
        receivers(tls),
        receivers(),
    )
    address = f"http://127.0.0.1:{proxy.server_address[1]}"
    cluster.env = {k: v for k, v in cluster.env.items() if not k.lower().endswith("_proxy")}
    cluster.env |= {"HTTPS_PROXY": address, "HTTP_PROXY": address}
    cluster.env["SSL_CERT_FILE"] = str(tmp_path / "ca")
    table = fhir_table(ehr, issuer, f'private_key_file = "{tmp_path}/key"\nkey_id = "2027"')
    tables = near.table("near") + far.table("far") + table
    start_pager(cluster, f'fallback = ["near", "far", "ehr"]{tables}')
    cluster.send("alerts", [alert()])
    assert [len(each.wait_for(1)) for each in (near, far, ehr)] == [1, 1, 1]
    assert set(proxy.asked) == {("CONNECT", each.url[8:-1]) for each in (far, ehr, issuer)}

    form = {name: value for name, (value,) in parse_qs(issuer.requests[0].body.decode()).items()}
    token = jwt.decode(form.pop("client_assertion"), key, [alg])
    assert form == {
        "grant_type": "client_credentials",
        "scope": "system/RiskAssessment.write system/Flag.write",
        "client_assertion_type": "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
    }
    assert token.header == {"alg": alg, "kid": "2027", "typ": "JWT"}
    claims = [token.claims[name] for name in ("iss", "sub", "aud")]
    assert claims == ["sepsis", "sepsis", f"{issuer.url}token"]
    assert token.claims["jti"]
    assert token.claims["exp"] <= issuer.requests[0].at + 300
    assert bearers(ehr) == ["t1"]
