import pytest

from headrace.local.install.builds import CPU_VERSION
from tests.support.real import real_cluster


@pytest.fixture(scope="package")
def version():
    return CPU_VERSION


@pytest.fixture(scope="package")
def cluster(tmp_path_factory, version):
    with real_cluster(tmp_path_factory.mktemp("engine"), version) as cluster:
        yield cluster
