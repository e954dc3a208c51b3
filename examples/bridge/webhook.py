"""A receiver that checks each page's signature and prints it.

Usage: WEBHOOK_SECRET=... python examples/bridge/webhook.py [PORT]
"""

import base64
import hmac
import json
import os
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

KEY = base64.b64decode(os.environ["WEBHOOK_SECRET"].removeprefix("whsec_"))
seen: set[str] = set()


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        page_id, sent = (
            self.headers.get("webhook-id", ""),
            self.headers.get("webhook-timestamp", ""),
        )
        digest = hmac.digest(KEY, f"{page_id}.{sent}.".encode() + body, "sha256")
        signature = self.headers.get("webhook-signature", "").encode()
        signed = hmac.compare_digest(signature, b"v1," + base64.b64encode(digest))
        genuine = signed and abs(time.time() - int(sent)) < 300
        if genuine and page_id not in seen:  # a page may come twice
            seen.add(page_id)
            page = json.loads(body)
            print(f"{page['kind']}: {page['summary']}", flush=True)
        self.send_response(204 if genuine else 401)
        self.end_headers()


HTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8099), Receiver).serve_forever()
