"""The two ways in which a service cannot go on: for now, or until a person steps in."""


class StoreUnavailableError(Exception):
    """Redis cannot be reached or cannot take writes. The text names the cause."""


class CannotRunError(Exception):
    """The service must stop until a person has seen to something. The text says what."""
