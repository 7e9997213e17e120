"""Every name that Headrace takes from vLLM is in every supported version. No test here imports the real vLLM."""

import ast
import gc
import json
import subprocess
import sys

import pytest
from packaging.version import Version

from headrace.jobs.endpoints import BY_PATH
from headrace.local.install.builds import PINNED, SUPPORTED
from tests.support.cluster import ROOT
from tests.support.gpu_vllm import folder_of
from tests.support.vllm_members import MEMBERS
from tests.support.vllm_source import Source

PACKAGE = "headrace.workers.engines.vllm"
COMPAT = ROOT / "workers/engines/vllm/compat.py"
TREE = ast.parse(COMPAT.read_text())


@pytest.fixture(scope="module", autouse=True)
def no_garbage_collection():
    """Collections over the syntax trees would take twice as long as parsing them."""
    gc.disable()
    yield
    gc.enable()


@pytest.fixture(scope="module", params=SUPPORTED)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def source(release):
    return Source(folder_of(release))


def constant(name):
    (value,) = (node.value for node in TREE.body if isinstance(node, ast.Assign) and node.targets[0].id == name)
    return ast.literal_eval(value)


def imports():
    """For each name that compat.py imports, the places where it looks. Any one of those will do."""
    places = {}
    for node in ast.walk(TREE):
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "vllm":
            for alias in node.names:
                places.setdefault(alias.asname or alias.name, []).append(f"{node.module}.{alias.name}")
    return places


def missing(source):
    names = [f"{module}.{name}" for name, module in constant("LAZY").items()]
    for table in ("CORE_MODULES", "CPU_WORKER_MODULES", "BLOCK_COPYING_WORKERS", "SCHEDULER_HOOKS"):
        names += constant(table)
    names += [f"{owner}.{member}" for owner, members in MEMBERS.items() for member in members.split()]
    for endpoint in BY_PATH.values():
        names += [endpoint.route.request, f"state.{endpoint.route.holder}.{endpoint.route.method}"]
    choices = [*imports().values(), *([name] for name in names)]
    return sorted({places[0] for places in choices if not any(map(source.has, places))})


def test_every_name_exists(source):
    assert missing(source) == []


def test_the_schedulers_hooks_take_the_parameters_that_they_are_given(source):
    hooks = constant("SCHEDULER_HOOKS")
    assert {hook: source.parameters(hook)[: len(first)] for hook, first in hooks.items()} == hooks


def test_names_that_compat_can_do_without_are_in_just_the_versions_that_it_says(source, release):
    """If vLLM renamed one of these, compat.py would silently take that vLLM for another version."""
    is_old = Version(release) < Version("0.34")
    assert source.has("vllm.config.VllmConfig.use_v2_model_runner") == is_old
    assert source.has("vllm.v1.request.Request.get_max_cache_hit_length") != is_old
    assert source.has("vllm.renderers.BaseRenderer.resolve_chat_params") == (Version(release) >= Version("0.36"))


def test_a_renamed_name_of_each_kind_is_noticed():
    renamed = {
        "vllm.lora.utils": "vllm.lora.utils.get_adapter_absolute_path",
        "vllm.engine.protocol": "vllm.engine.protocol.StreamingInput",
        "vllm.v1.core.block_pool": "vllm.v1.core.block_pool:BlockPool.unpin_blocks",
        "vllm.v1.core.sched.scheduler": "vllm.v1.core.sched.scheduler.Scheduler.kv_holding_waiting",
        "vllm.config.model": "vllm.config.ModelConfig.is_hybrid",
        "vllm.entrypoints.anthropic.serving": "state.anthropic_serving_messages.create_messages",
    }

    def rename(module, text):
        return text.replace(renamed[module].rpartition(".")[2], "renamed") if module in renamed else text

    assert missing(Source(folder_of(PINNED), rename)) == sorted(renamed.values())


def test_other_modules_reach_vllm_only_through_names_that_compat_has():
    """import-linter checks the imports. It cannot see a module named in a string, or a private attribute."""
    known = {*constant("LAZY"), *imports(), *(node.id for node in ast.walk(TREE) if isinstance(node, ast.Name))}
    definitions = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
    known |= {node.name for node in TREE.body if isinstance(node, definitions)}
    strays = []
    for path in set(COMPAT.parent.rglob("*.py")) - {COMPAT}:
        for node in ast.walk(ast.parse(path.read_text())):
            match node:
                case ast.ImportFrom(module=module) if module == f"{PACKAGE}.compat":
                    strays += [alias.name for alias in node.names if alias.name not in known]
                case ast.Attribute(value=ast.Name(id="compat"), attr=name) if name not in known:
                    strays.append(name)
                case ast.Attribute(attr=name) if name.startswith("_") and not name.endswith("__"):
                    strays += [] if ast.unparse(node.value) == "self" else [name]
                case ast.Constant(value=str(text)) if text.startswith("vllm."):
                    strays.append(text)
    assert strays == []


def test_the_engine_imports_without_any_lazy_name_and_the_shortcuts_say_what_they_lack():
    command = [sys.executable, "-m", "tests.support.hollow_vllm", *constant("LAZY")]
    standings = json.loads(subprocess.check_output(command, cwd=ROOT))
    assert {standing["state"] for standing in standings.values()} == {"failed"}
    assert standings.keys() == {"labels", "extraction", "chat", "completions", "embeddings", "classify", "rerank"}
    assert "ImportError: vllm.entrypoints.serve.utils.api_utils has no get_max_tokens" in standings["labels"]["reason"]
