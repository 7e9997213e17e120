"""The request fields that the api knows are those of vLLM's own models. `scripts/vllm-fields` writes them down."""

from packaging.version import Version

from headrace.jobs.endpoints.endpoint import FIELD_VERSIONS
from tests.support.real import run_on
from tests.support.vllm_fields import PROBE


def test_the_known_fields_are_those_of_vllms_own_models(version):
    found = run_on(version, "-c", PROBE)
    assert FIELD_VERSIONS.keys() == found.keys()
    for path, first_versions in FIELD_VERSIONS.items():
        # A later version may drop a field.
        added = {name for name, first in first_versions.items() if first == version}
        known = {name for name, first in first_versions.items() if Version(first) <= Version(version)}
        assert added <= set(found[path]) <= known
