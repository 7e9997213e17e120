"""pandas and Polars. Their checks share one process, since they are not installed in this one."""

from tests.support.data_tools import with_client


def test_pandas_and_polars_come_back_as_they_went(cluster, tmp_path):
    printed = with_client(tmp_path, "from tests.client import frame_checks; frame_checks.main()", cluster)
    assert printed.split()[-2:] == ["17", "passed"]
