"""What is written down about each supported vLLM is true."""

import re

from headrace.jobs.endpoints.endpoint import FIELD_VERSIONS
from headrace.local.install.builds import CPU_VERSION, PINNED, SUPPORTED, supported_range
from tests.support.cluster import ROOT
from tests.support.vllm_fields import fields_of


def test_the_known_fields_are_those_of_vllms_own_models():
    """At the two ends. The versions between them never change, and the script reads those too."""
    oldest, newest = fields_of(CPU_VERSION), fields_of(PINNED)
    assert FIELD_VERSIONS.keys() == oldest.keys(), "Run scripts/vllm-fields."
    for path, known in FIELD_VERSIONS.items():
        assert {name for name in known if known[name] == CPU_VERSION} == set(oldest[path])
        assert {name for name in known if known[name] == PINNED} <= set(newest[path]) <= known.keys()


def test_the_images_and_the_manual_have_the_version_that_the_contract_runs_on():
    for name in ("deploy/Dockerfile", "docker-compose.yml"):
        assert re.findall(r"VLLM_VERSION(?:=|:-)([\d.]+)", (ROOT / name).read_text()) == [PINNED]
    manual = (ROOT / "docs/engine.md").read_text()
    assert supported_range() in manual and all(version in manual for version in SUPPORTED)
