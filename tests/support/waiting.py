import time


def wait_for(condition, seconds=90, what=None):
    """The condition's first truthy value. The limit is generous, for machines under load."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what or condition}"
        time.sleep(0.05)
    return value
