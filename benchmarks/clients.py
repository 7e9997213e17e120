"""Clients that others wrote, each in its own environment, against real vLLM; and schemathesis against the spec."""

import os
import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

from benchmarks.harness import main, service
from headrace.local.home import home
from headrace.local.stack.process import free_port
from tests.support.cluster import API_KEY

MODELS = {
    "smol": {"source": "HuggingFaceTB/SmolLM2-135M-Instruct", "aliases": ["gpt-4o-mini"], "default_max_tokens": 32}
}
PACKAGES = {
    "litellm": ["litellm==1.114.2"],
    "inspect": ["inspect-ai==0.3.298", "openai"],
    "curator": ["bespokelabs-curator==0.1.31"],
    "instructor": ["instructor==1.18.0"],
}
_OTHER_PACKAGES = {"schemathesis": ["schemathesis==4.32.5"], "lotus": ["lotus-ai==1.2.4"]}


def environment(name):
    folder = home() / "benchmarks" / name
    subprocess.run([find_uv_bin(), "venv", "-q", "--allow-existing", "--python", sys.executable, folder], check=True)
    packages = (PACKAGES | _OTHER_PACKAGES)[name]
    subprocess.run([find_uv_bin(), "pip", "install", "-q", "--python", folder / "bin/python", *packages], check=True)
    return folder / "bin"


def run(cluster, command):
    # A proxy where nothing listens keeps these programs from reaching anything but the service.
    nowhere = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), f"http://127.0.0.1:{free_port()}")
    ours = {"OPENAI_BASE_URL": f"{cluster.url}/v1", "OPENAI_API_KEY": API_KEY, "NO_PROXY": "127.0.0.1"}
    quiet = {"TELEMETRY_ENABLED": "false", "LITELLM_LOCAL_MODEL_COST_MAP": "True", "CURATOR_DISABLE_RICH_DISPLAY": "1"}
    env = {"PATH": os.defpath, "HOME": str(cluster.folder), **nowhere, **ours, **quiet}
    done = subprocess.run(command, cwd=cluster.folder, env=env, capture_output=True, text=True, timeout=300)
    if done.returncode:
        print((done.stdout + done.stderr)[-6000:])
    return done


def clients():
    results = {}
    with service(MODELS) as cluster:
        worker = cluster.worker("smol")
        programs = {name: environment(name) for name in PACKAGES}
        cluster.ready(worker)
        for name, folder in programs.items():
            before = len(list(cluster.client.jobs(status="completed")))
            done = run(cluster, [folder / "python", Path(__file__).with_name("client_scripts") / f"use_{name}.py"])
            batches = len(list(cluster.client.jobs(status="completed"))) - before
            results[PACKAGES[name][0]] = {"passed": done.returncode == 0, "batches": batches}
    return results


def fuzz():
    with service() as cluster:
        cluster.worker()
        command = [environment("schemathesis") / "schemathesis", "run", f"{cluster.url}/openapi.json"]
        command += ["-H", f"Authorization: Bearer {API_KEY}", "--checks", "not_a_server_error", "--seed", "1"]
        done = run(cluster, [*command, "--max-examples", "50"])
        errors = [line for line in cluster.logs().splitlines() if '"level": "error"' in line]
        print(*errors[:5], sep="\n")
        cases = [line.strip() for line in done.stdout.splitlines() if " generated" in line]
        return {"passed": done.returncode == 0, "cases": cases[-1:], "errors_logged": len(errors)}


if __name__ == "__main__":
    main(__doc__, {"clients": clients, "schemathesis": fuzz})
