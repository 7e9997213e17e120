"""The compose file and the Kubernetes manifests, as far as they can be checked with no engine and no cluster."""

import json
import re
import subprocess

import kubernetes_validate
import pytest
import typer
import yaml

from headrace.api.routes.operations import _GAUGES
from headrace.cli.main import app
from headrace.client import Client
from headrace.local.home import read_env
from headrace.local.install import programs
from headrace.local.stack.process import Process, free_port, stop_all
from headrace.local.stack.servers import Servers
from tests.support import fake_engine, forks
from tests.support.batches import jsonl, request
from tests.support.cluster import HEADRACE, ROOT, outside_env, until
from tests.support.tools import tool


@pytest.fixture(scope="module")
def tools():
    return {name: tool(name) for name in ("docker-compose", "kubectl")}


def compose_config(tools, env_file):
    command = [tools["docker-compose"], "--env-file", env_file, "--profile", "*", "config", "--format", "json"]
    return subprocess.run(command, cwd=ROOT, env=outside_env(), capture_output=True, text=True)


@pytest.fixture
def services(tools, tmp_path):
    subprocess.run([ROOT / "scripts/new-env"], cwd=tmp_path, check=True)
    done = compose_config(tools, tmp_path / ".env")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["services"]


def test_compose_has_no_default_password(tools, services, tmp_path):
    secrets = read_env(tmp_path / ".env")
    for left_out in secrets:
        (tmp_path / "less").write_text("".join(f"{k}={v}\n" for k, v in secrets.items() if k != left_out))
        assert left_out in compose_config(tools, tmp_path / "less").stderr
    assert {name for name, service in services.items() if "healthcheck" not in service} == {"migrate"}
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}


def test_the_roles_run_with_composes_commands_and_variables(services, tmp_path):
    """Only addresses and paths are changed, to this machine's, and the engine is the fake one."""
    servers, roles = Servers(tmp_path), []
    for name in ("postgres", "redis"):
        servers.remember(f"{name}_password", read_env(tmp_path / ".env")[f"{name.upper()}_PASSWORD"])
    api, s3, rpc = (f"127.0.0.1:{free_port()}" for _ in range(3))
    (tmp_path / "headrace.toml").write_text(f'[models.smol]\nengine = "{fake_engine.NAME}"\n')
    (tmp_path / "in.jsonl").write_text(jsonl([request("a", model="smol")]))

    def start(name, program, **more):
        def here(text):
            for there, local in {**places, "/tmp/alive": tmp_path / f"{name}-alive"}.items():
                text = text.replace(there, str(local))
            return text

        env = {key: here(value) for key, value in services[name]["environment"].items()} | more
        command = [*program, *map(here, services[name].get("command") or ())]
        process_class = forks.ForkedProcess if program == HEADRACE else Process
        process = process_class(
            name, command, tmp_path / f"{name}.log", env | {"PYTHONPATH": str(ROOT)}, popen={"cwd": tmp_path}
        )
        process.start()
        roles.append(process)
        kind, *check = map(here, services[name].get("healthcheck", {}).get("test", ["NONE"]))
        check = ["sh", "-c", *check] if kind == "CMD-SHELL" else [HEADRACE[0], *check[1:]]
        if kind != "NONE":
            run = {"cwd": tmp_path, "env": outside_env() | env, "capture_output": True}
            process.wait_until(lambda: subprocess.run(check, **run).returncode == 0)
        return process

    try:
        places = {
            "postgres:5432/headrace": servers.postgres()["HEADRACE_DATABASE_URL"].partition("@")[2],
            "redis:6379/0": servers.redis()["HEADRACE_REDIS_URL"].partition("@")[2],
            **dict.fromkeys(("s3:3900", "0.0.0.0:3900", "127.0.0.1:3900"), s3),
            "0.0.0.0": "127.0.0.1",
            "8080": api.partition(":")[2],
            "/etc/headrace.toml": tmp_path / "headrace.toml",
            "/scratch": tmp_path,
        }
        path = f"{programs.server_programs()}:/usr/bin:/bin"
        start("s3", ["sh", ROOT / "deploy/garage.sh"], RPC_ADDRESS=rpc, GARAGE_CONFIG_FILE="s3.toml", PATH=path)
        assert start("migrate", HEADRACE).child.wait(60) == 0
        for name in ("api", "coordinator", "cpu-worker"):
            start(name, HEADRACE)
        client = Client(f"http://{api}", services["api"]["environment"]["HEADRACE_API_KEY"])
        job = client.create_batch(client.upload(tmp_path / "in.jsonl"))
        assert until(lambda: client.job(job.id).download_url).startswith(f"http://{s3}/")
    finally:
        stop_all(roles)
        servers.stop()
    assert services["gpu-worker"]["command"] == services["cpu-worker"]["command"]


def test_the_kubernetes_manifests(tools):
    built = subprocess.run([tools["kubectl"], "kustomize", ROOT / "deploy/kubernetes"], capture_output=True, check=True)
    objects = {(o["kind"], o["metadata"]["name"]): o for o in yaml.safe_load_all(built.stdout)}
    scaler = objects.pop(("ScaledObject", "headrace-worker-smol"))["spec"]
    commands = typer.main.get_command(app).commands
    for (kind, _), described in objects.items():
        kubernetes_validate.validate(described, "1.32", strict=True)
        pod = described["spec"]["template"]["spec"] if kind == "Deployment" else {}
        for container in [*pod.get("initContainers", ()), *pod.get("containers", ())]:
            role, *arguments = container["args"]
            assert {a for a in arguments if a.startswith("--")} <= {o for p in commands[role].params for o in p.opts}
    assert ("Deployment", scaler["scaleTargetRef"]["name"]) in objects
    worker = objects["Deployment", "headrace-worker-smol"]["spec"]["template"]["spec"]
    mounts = {mount["mountPath"]: mount["name"] for mount in worker["containers"][0]["volumeMounts"]}
    (cache,) = (volume for volume in worker["volumes"] if volume["name"] == mounts["/root/.cache"])
    assert ("PersistentVolumeClaim", cache["persistentVolumeClaim"]["claimName"]) in objects
    assert scaler["minReplicaCount"] == 0
    assert re.search(r"headrace_(\w+)", scaler["triggers"][0]["metadata"]["query"])[1] in _GAUGES
