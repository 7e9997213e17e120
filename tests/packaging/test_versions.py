"""What is written down about each supported vLLM is true."""

import re
import shlex
from importlib.metadata import distributions

from packaging.requirements import Requirement

from headrace.local.install.builds import PINNED, SUPPORTED, supported_range
from headrace.local.install.engine import _recipe
from tests.support.cluster import ROOT
from tests.support.gpu_vllm import folder_of


def test_the_images_and_the_manual_have_the_version_that_the_contract_runs_on():
    for name in ("deploy/Dockerfile", "docker-compose.yml"):
        assert re.findall(r"VLLM_VERSION(?:=|:-)([\d.]+)", (ROOT / name).read_text()) == [PINNED]
    manual = (ROOT / "docs/engine.md").read_text()
    assert supported_range() in manual and all(version in manual for version in SUPPORTED)


def test_setup_can_install_every_supported_version():
    (vllm,) = (need for need in map(Requirement, _recipe(gpu=True).pip) if need.name == "vllm")
    assert list(vllm.specifier.filter(SUPPORTED)) == list(SUPPORTED)


def test_the_gpu_image_gets_the_audio_extra_and_never_asks_pip_for_vllm():
    (vllm,) = distributions(name="vllm", path=[str(folder_of(PINNED))])
    audio = {need.partition(";")[0] for need in vllm.requires if need.endswith('extra == "audio"')}
    asked = shlex.split(re.search(r"python3 -m pip install (.*?) &&", (ROOT / "deploy/Dockerfile").read_text())[1])
    assert set(asked) == {"--no-cache-dir", "/src", "num2words", *audio}
