"""Addresses and ports of this machine."""

import socket

LOOPBACK = ("localhost", "127.0.0.1", "0.0.0.0", "::1", "::")


def free_port() -> int:
    """A port on loopback that nothing listens on just now."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]
