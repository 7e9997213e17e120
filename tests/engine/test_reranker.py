import json
import subprocess

from tests.support.cluster import outside_env
from tests.support.gpu_vllm import headrace_on


def test_a_rerankers_shortcuts_agree_with_this_version(version):
    program, env = headrace_on(version)
    command = [*program, "doctor", "--json", "--load", "cross-encoder/ms-marco-MiniLM-L6-v2"]
    findings = json.loads(subprocess.run(command, env=outside_env() | env, capture_output=True, check=True).stdout)
    states = {found["check"].split()[0]: found["detail"] for found in findings if "shortcut" in found["check"]}
    assert states == {"classify": "on", "rerank": "on", "first_token": "on"}
