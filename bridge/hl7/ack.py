"""The acknowledgement of an HL7 v2 message."""

import secrets
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal

from bridge.hl7.message import components, escape, first, read_header
from chart.errors import ParseIssue, UnusableError

AckCode = Literal["AA", "AE", "AR"]

MAX_ERRORS = 20

# HL7 table 0357.
_DATA_TYPE = "102^Data type error"
_CONDITIONS = {
    "not_hl7": "100^Segment sequence error",
    "batch": "100^Segment sequence error",
    "no_subject": "101^Required field missing",
    "no_unit": "101^Required field missing",
    "unknown_unit": "103^Table value not found",
    "unknown_specimen": "103^Table value not found",
    "unknown_body_site": "103^Table value not found",
    "unknown_route": "103^Table value not found",
    "no_time": "101^Required field missing",
    "bad_status": "103^Table value not found",
    "no_type": "101^Required field missing",
    "unsupported_processing": "202^Unsupported processing id",
    "too_large": "207^Application internal error",
    "internal": "207^Application internal error",
}
_BEFORE_2_5 = ("2.1", "2.2", "2.3", "2.4")


def acknowledge(raw: bytes, code: AckCode, problems: Sequence[ParseIssue] = ()) -> bytes:
    """An original-mode ACK. Beside AA, the problems are warnings about what was left out."""
    try:
        sent = read_header(raw)
    except UnusableError:
        sent = [""] * 19
    version = first(sent[12]) or "2.5"
    kind = "ACK^" + components(sent[9], 2)[1] + ("" if version == "2.3" else "^ACK")
    now, own_id = f"{datetime.now(UTC):%Y%m%d%H%M%S%z}", secrets.token_hex(10)
    header = ["MSH", "^~\\&", sent[5], sent[6], sent[3], sent[4], now, "", kind, own_id]
    header += [sent[11] or "P", escape(version), *([""] * 5 + [sent[18]] if sent[18] else [])]
    texts = [
        escape(f"{problem.where}: {problem.detail}".removeprefix(": "))
        for problem in problems[:MAX_ERRORS]
    ]
    segments = [header, ["MSA", code, sent[10], *texts[:1]]]
    for problem, text in zip(problems, texts, strict=False):
        condition = f"{_CONDITIONS.get(problem.reason, _DATA_TYPE)}^HL70357"
        if version.startswith(_BEFORE_2_5):  # one ERR segment at most, of one field
            segments.append(["ERR", "^^^" + condition.replace("^", "&")])
            break
        severity = "W" if code == "AA" else "E"
        segments.append(["ERR", "", "", condition, severity, problem.reason, "", "", text])
    reply = "".join("|".join(segment) + "\r" for segment in segments)
    # An echoed field must not end the frame early.
    return reply.encode("latin-1", "replace").translate(None, b"\x0b\x1c")
