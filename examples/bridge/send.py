"""Sends the simulated patient in patient.hl7 to a bridge on this machine, as of now.

Usage: python examples/bridge/send.py [MLLP_PORT]
"""

import socket
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

port = int(sys.argv[1]) if sys.argv[1:] else 2575
text = Path(__file__).with_name("patient.hl7").read_text()
for written, hours_ago in (("202603100800", 2), ("202603101000", 0)):
    text = text.replace(written, f"{datetime.now(UTC) - timedelta(hours=hours_ago):%Y%m%d%H%M%S%z}")

with socket.create_connection(("127.0.0.1", port)) as connection:
    for message in text.split("\n\n"):
        connection.sendall(b"\x0b" + message.replace("\n", "\r").encode() + b"\x1c\r")
        answer = b""
        while not answer.endswith(b"\x1c\r"):
            answer += connection.recv(4096) or sys.exit("The bridge closed the connection.")
        print(answer.decode().split("\r")[1])
