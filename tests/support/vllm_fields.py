"""Reads the request fields out of vLLM's own models. Run as a program, it writes them down for the api."""

import json
import subprocess

from headrace.local.install.builds import SUPPORTED
from tests.support.cluster import ROOT, outside_env
from tests.support.gpu_vllm import launcher_for

PROBE = """
import json, pkgutil, typing
from headrace.jobs.endpoints import BY_PATH

def models(kind):
    return [kind] if hasattr(kind, "model_fields") else [m for arg in typing.get_args(kind) for m in models(arg)]

def fields(kind):
    return sorted({field.alias or name for model in models(kind) for name, field in model.model_fields.items()})

print(json.dumps({path: fields(pkgutil.resolve_name(endpoint.route.request)) for path, endpoint in BY_PATH.items()}))
"""


def fields_of(version):
    python, env = launcher_for(version)
    probe = subprocess.run([python, "-P", "-c", PROBE], env=outside_env() | env, stdout=subprocess.PIPE, check=True)
    return json.loads(probe.stdout.splitlines()[-1])


def first_versions():
    """For each endpoint's fields, the first supported version that has it."""
    found = {}
    for version in SUPPORTED:
        for endpoint, names in fields_of(version).items():
            found[endpoint] = dict.fromkeys(names, version) | found.get(endpoint, {})
    return found


if __name__ == "__main__":
    (ROOT / "jobs/endpoints/request_fields.json").write_text(
        json.dumps(first_versions(), indent=2, sort_keys=True) + "\n"
    )
