"""The error for input that cannot be used."""


class UnusableError(ValueError):
    """`reason` is a short code, fit for a metric label. Neither it nor the text holds a value."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason
