"""Writes that must work while Redis is full: without them nobody signs in, answers or is paged."""

from typing import Any

# Redis lets a script go on writing if its first write needs no memory.
OUTLIVE_FULL_REDIS = "redis.call('DEL', KEYS[1] .. ':unused')\n"

_RUN_ALL = f"""{OUTLIVE_FULL_REDIS}
local at = 1
while at <= #ARGV do
  local last = at + tonumber(ARGV[at])
  redis.call(unpack(ARGV, at + 1, last))
  at = last + 1
end
"""

Command = tuple[str, str, *tuple[str | bytes | int, ...]]  # its name, its key and the rest


def write_small(client: Any, *commands: Command) -> None:
    """Run the commands as one step."""
    if commands:
        words = [word for command in commands for word in (len(command), *command)]
        client.eval(_RUN_ALL, 1, commands[0][1], *words)
