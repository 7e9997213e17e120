"""What a failover does to the old primary."""

from contextlib import contextmanager

import psycopg

from tests.support.cluster import until


@contextmanager
def read_only(cluster):
    """Postgres refuses writes, and its connections stay open."""

    def switch(value):
        admin.execute(f"ALTER SYSTEM SET default_transaction_read_only = {value}")
        admin.execute("SELECT pg_reload_conf()")
        until(lambda: admin.execute("SHOW transaction_read_only").fetchone() == (value,))

    with psycopg.connect(cluster.env["HEADRACE_DATABASE_URL"], autocommit=True) as admin:
        switch("on")
        try:
            yield
        finally:
            switch("off")
