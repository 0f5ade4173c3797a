"""Ports that stay a test's own while other tests run beside it."""

import socket
from collections import deque

# Far more than the ports in use at one time, and far fewer than the files that a process may have open.
_MAX_HELD = 200
_held: deque[socket.socket] = deque()


def reserved_port() -> int:
    """
    A port that was merely free can be given out again before a server has bound it, or while that server restarts,
    and an address meant to be closed can become another test's service. So a socket stays bound to this one, without
    listening. Linux then picks it for nobody else and refuses connections, yet a server with SO_REUSEADDR can listen.
    """
    holder = socket.socket()
    holder.bind(("127.0.0.1", 0))
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    _held.append(holder)
    if len(_held) > _MAX_HELD:
        _held.popleft().close()
    return int(holder.getsockname()[1])
