"""Tests run side by side, so the ports that they take must stay theirs."""

import socket

import pytest

from tensorhop.cli.loopback import free_port


def test_a_port_is_given_to_nobody_else() -> None:
    ours, theirs = {free_port() for _ in range(50)}, set()
    for _ in range(5000):
        with socket.create_server(("127.0.0.1", 0)) as other:
            theirs.add(other.getsockname()[1])
    assert len(ours) == 50 and not ours & theirs


def test_a_port_is_closed_except_while_a_server_listens() -> None:
    address = ("127.0.0.1", free_port())
    for _ in range(2):
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(address)
        with socket.create_server(address), socket.create_connection(address) as client:
            assert client.getpeername() == address
