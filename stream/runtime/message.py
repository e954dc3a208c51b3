"""A message on its way to Kafka."""

from typing import NamedTuple


class Message(NamedTuple):
    topic: str
    key: bytes | None
    value: bytes
