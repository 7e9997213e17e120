import socket
from types import SimpleNamespace

from headrace.local.stack import stack
from headrace.local.stack.process import Process, free_port
from tests.support.cluster import until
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


def test_a_process_that_keeps_ending_is_restarted_and_then_named(tmp_path, monkeypatch):
    monkeypatch.setattr(stack, "_MOST_FAILURES", 2)
    process = Process("api", ["echo", "No luck"], tmp_path / "log")
    process.start()
    running, told = stack.Stack("url", "key", "database", [process], SimpleNamespace(poll=list)), []
    fault = until(lambda: running.supervise(told.append) or running.crash_loop())
    assert fault == f"api keeps ending. The end of {process.log}:\nNo luck\nNo luck" and len(told) == 2


def test_a_preferred_port_is_given_unless_a_server_has_it():
    port = free_port()
    assert free_port(port) == port
    with socket.create_server(("127.0.0.1", port)):
        assert free_port(port) != port
