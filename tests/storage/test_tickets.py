"""`rediss://`, against a Redis that speaks only TLS."""

import subprocess
from types import SimpleNamespace

import pytest
from kombu.exceptions import OperationalError

from headrace.base.errors import Misconfigured, Unavailable
from headrace.local.install.programs import server_programs
from headrace.local.stack.process import Process, free_port
from headrace.storage.tickets import COORDINATOR, Tickets, celery_app
from tests.support.cluster import until
from tests.support.planned import new_job
from tests.support.sockets import listens

UNKNOWN_CA = "unable to get local issuer certificate"
WRONG_NAME = "Hostname mismatch"


def certify(folder, name, *options):
    command = [server_programs() / "openssl", "req", "-x509", "-subj", f"/CN={name}", "-nodes"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
    subprocess.run([*command, *options], cwd=folder, check=True, capture_output=True)
    return folder / f"{name}.pem"


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    """Its certificate is for 127.0.0.1, so `localhost` is a wrong name for it."""
    folder, port = tmp_path_factory.mktemp("tls"), free_port()
    ca, other_ca = (certify(folder, name, "-addext", "keyUsage=keyCertSign") for name in ("ca", "other"))
    certify(folder, "redis", "-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "subjectAltName=IP:127.0.0.1")
    command = [server_programs() / "redis-server", "--bind", "127.0.0.1", "--port", "0", "--tls-port", str(port)]
    command += ["--tls-cert-file", "redis.pem", "--tls-key-file", "redis.key", "--tls-auth-clients", "no"]
    server = Process("redis", [*command, "--save", ""], folder / "redis.log", popen={"cwd": folder})
    server.start()
    server.wait_until(lambda: listens(port))

    def url(query="", host="127.0.0.1"):
        return f"rediss://{host}:{port}/0?{query.format(ca=ca, other_ca=other_ca)}".removesuffix("?")

    yield SimpleNamespace(url=url, ca=ca)
    server.stop()


def assert_every_client_refuses(url, reason):
    app = celery_app(url)
    for connection in (app.connection_for_read(), app.connection_for_write()):
        with connection, pytest.raises(OperationalError, match=reason):
            connection.ensure_connection(max_retries=0)
    with pytest.raises(Unavailable, match=reason):
        Tickets(url).waiting("queue")


@pytest.mark.parametrize("query", ["", "ssl_ca_certs={other_ca}", "ssl_cert_reqs=REQUIRED"])
def test_a_certificate_from_an_unknown_ca_is_refused(tls, query):
    assert_every_client_refuses(tls.url(query), UNKNOWN_CA)


def test_a_certificate_for_another_name_is_refused(tls, monkeypatch):
    assert_every_client_refuses(tls.url("ssl_ca_certs={ca}", "localhost"), WRONG_NAME)
    monkeypatch.setenv("SSL_CERT_FILE", str(tls.ca))
    assert_every_client_refuses(tls.url(host="localhost"), WRONG_NAME)


@pytest.mark.parametrize(
    ("query", "host"),
    [
        ("ssl_cert_reqs=none", "localhost"),
        ("ssl_cert_reqs=CERT_NONE", "localhost"),
        ("ssl_cert_reqs=required&ssl_ca_certs={ca}", "127.0.0.1"),
        ("ssl_cert_reqs=CERT_REQUIRED&ssl_ca_certs={ca}", "127.0.0.1"),
        ("ssl_check_hostname=false&ssl_ca_certs={ca}", "localhost"),
    ],
)
def test_a_url_may_say_how_much_to_verify(tls, query, host):
    tickets = Tickets(tls.url(query, host))
    tickets.check_certificate()
    tickets.top_up(query, 1)
    assert tickets.waiting(query) == 1


def test_a_misspelt_demand_is_refused(tls):
    with pytest.raises(Misconfigured, match="required, optional or none"):
        celery_app(tls.url("ssl_cert_reqs=require"))


def test_a_role_refuses_a_bad_certificate_at_its_start_but_not_a_redis_that_is_down(servers, tls):
    coordinator = servers.coordinator(redis_url=tls.url())
    assert coordinator.child.wait(30) == 1
    assert f"Redis's certificate is refused: {UNKNOWN_CA}" in coordinator.log.read_text()
    Tickets(f"rediss://127.0.0.1:{free_port()}").check_certificate()


def test_a_ticket_travels_under_a_private_ca(servers, db, tls):
    url = tls.url("ssl_ca_certs={ca}")
    job = new_job(db)
    Tickets(url).top_up(COORDINATOR, 1)
    coordinator = servers.coordinator(redis_url=url)
    try:
        # Sooner than a coordinator would look for work with no ticket.
        until(lambda: job.id in coordinator.log.read_text(), 40)
    finally:
        servers.stop_roles()
