import socket

from headrace.local.stack.process import free_port
from tests.support.sockets import listens


def any_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_no_other_program_is_given_a_port_whose_server_is_down():
    ports = {free_port() for _ in range(50)}
    for port in ports:
        with socket.create_server(("127.0.0.1", port)):
            assert listens(port)
        assert not listens(port)
    # Some twenty would come up, were they not kept.
    assert not ports & {any_port() for _ in range(5000)}


def test_a_preferred_port_is_given_unless_a_server_has_it():
    port = free_port()
    assert free_port(port) == port
    with socket.create_server(("127.0.0.1", port)):
        assert free_port(port) != port
