"""What is written down about each supported vLLM is true."""

import re

from headrace.local.install.builds import PINNED, SUPPORTED, supported_range
from tests.support.cluster import ROOT


def test_the_images_and_the_manual_have_the_version_that_the_contract_runs_on():
    for name in ("deploy/Dockerfile", "docker-compose.yml"):
        assert re.findall(r"VLLM_VERSION(?:=|:-)([\d.]+)", (ROOT / name).read_text()) == [PINNED]
    manual = (ROOT / "docs/engine.md").read_text()
    assert supported_range() in manual and all(version in manual for version in SUPPORTED)
