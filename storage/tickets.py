"""Celery on Redis. A ticket says only "this queue has work", and may be lost or repeated."""

import logging
import ssl
import threading
from urllib.parse import parse_qsl, urlencode, urlsplit

import redis
from celery import Celery
from kombu.exceptions import OperationalError

from headrace.base.errors import Misconfigured, Unavailable

TASK = "headrace.work"
COORDINATOR = "coordinator"

_PREFIX = "headrace:"
_TIMEOUTS = {"socket_timeout": 3, "socket_connect_timeout": 3}

log = logging.getLogger(__name__)


def model_queue(model: str) -> str:
    return f"model.{model}"


def _uses_tls(redis_url: str) -> bool:
    return redis_url.lower().startswith("rediss://")


def _verifying(redis_url: str) -> str:
    """Spell out `ssl_cert_reqs` in a form that Kombu and redis-py both read. Without it, Kombu verifies nothing."""
    if not _uses_tls(redis_url):
        return redis_url
    address = urlsplit(redis_url)
    options = dict(parse_qsl(address.query))
    demand = options.get("ssl_cert_reqs", "required").lower().removeprefix("cert_")
    if demand not in ("required", "optional", "none"):
        raise Misconfigured("ssl_cert_reqs in HEADRACE_REDIS_URL must be required, optional or none.")
    return address._replace(query=urlencode(options | {"ssl_cert_reqs": demand})).geturl()


def celery_app(redis_url: str) -> Celery:
    url = _verifying(redis_url)
    app = Celery("headrace", broker=url, set_as_current=False)
    app.conf.update(
        # Another program's CELERY_BROKER_URL would override `broker`, but does not override these two.
        broker_read_url=url,
        broker_write_url=url,
        # With late acks and this prefetch, a busy worker holds no ticket that an idle one could use.
        task_acks_late=True,
        worker_prefetch_multiplier=1,
        task_ignore_result=True,
        # The reconciler publishes again, so a publisher never waits out an outage.
        task_publish_retry=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_transport_options={
            # Without timeouts, a frozen Redis blocks a publisher for ever.
            **_TIMEOUTS,
            "socket_keepalive": True,
            "global_keyprefix": _PREFIX,
            # An ack that times out on Redis is never retried, and the worker then takes no ticket again.
            "ack_emulation": False,
        },
        # After a reconnect, a coordinator would otherwise take one ticket at a time.
        worker_enable_prefetch_count_reduction=False,
        # Postgres has the heartbeats, and nothing is revoked.
        worker_enable_remote_control=False,
    )
    return app


class Tickets:
    def __init__(self, redis_url: str) -> None:
        self._app = celery_app(redis_url)
        self._uses_tls = _uses_tls(redis_url)
        self._redis = redis.Redis.from_url(_verifying(redis_url), retry=None, **_TIMEOUTS)
        self._wanted: dict[str, int] = {}
        self._changed = threading.Condition()
        self._sender: threading.Thread | None = None

    def check_certificate(self) -> None:
        """Refuse a Redis whose certificate is not trusted. A Redis that is only down may come up later."""
        if not self._uses_tls:
            return
        try:
            self._redis.ping()
        except redis.RedisError as error:
            fault = error.__context__
            if isinstance(fault, ssl.SSLCertVerificationError):
                raise Misconfigured(
                    f"Redis's certificate is refused: {fault.verify_message.removesuffix('.')}. HEADRACE_REDIS_URL "
                    "must use a name that the certificate has, and give a private CA as ?ssl_ca_certs=FILE."
                ) from None

    def waiting(self, queue: str) -> int:
        try:
            return self._redis.llen(_PREFIX + queue)
        except redis.RedisError as error:
            raise Unavailable(f"Redis is unavailable: {error}") from error

    def top_up(self, queue: str, wanted: int) -> None:
        try:
            for _ in range(wanted - self.waiting(queue)):
                self._app.send_task(TASK, queue=queue)
        except (OperationalError, redis.RedisError) as error:
            raise Unavailable(f"Redis is unavailable: {error}") from error

    def offer(self, queue: str, wanted: int = 1) -> None:
        """Top a queue up in the background. This only saves the wait for the reconciler."""
        with self._changed:
            self._wanted[queue] = max(wanted, self._wanted.get(queue, 0))
            self._changed.notify()
            if self._sender is None:
                self._sender = threading.Thread(target=self._send, name="tickets", daemon=True)
                self._sender.start()

    def _send(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._wanted)
                queue, wanted = self._wanted.popitem()
            try:
                self.top_up(queue, wanted)
            except Unavailable as error:
                log.warning("A ticket was not sent. %s", error)
