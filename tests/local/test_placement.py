import pytest

from headrace.base.errors import Misconfigured
from headrace.base.settings import ModelSettings, Settings, load_settings
from headrace.cli.roles import with_models
from headrace.local.stack.placement import place
from headrace.workers.engines.tuning import engine_options, serve_arguments
from headrace.workers.gpus import Gpu


def gpus_of(count, workers=None, **models):
    settings = {name: ModelSettings(vllm=options) for name, options in models.items()}
    gpus = [Gpu(str(n), f"GPU-{n}", "a card") for n in range(count)]
    return [("+".join(spot.models), "".join(spot.gpus)) for spot in place(settings, workers, gpus, [0])]


def test_workers_fill_the_gpus():
    assert gpus_of(2, a={}) == [("a", "0"), ("a", "1")]
    assert gpus_of(7, a={}, big={"tensor-parallel-size": 2}) == [("big", "01"), ("big", "23"), ("a", "4"), ("a", "5")]
    wide = {"tensor_parallel_size": 2, "prefill_context_parallel_size": 2, "decode_context_parallel_size": 2}
    assert gpus_of(8, wide=wide) == [("wide", "0123"), ("wide", "4567")]
    assert gpus_of(2, workers=0, a={}) == []


def test_models_share_a_gpu_only_when_their_shares_fit():
    assert gpus_of(1, a={"gpu_memory_utilization": 0.7}, b={"gpu_memory_utilization": 0.2}) == [("a", "0"), ("b", "0")]
    assert gpus_of(1, a={}, b={"gpu_memory_utilization": 0.2}) == [("a+b", "0")]


def test_models_that_are_needed_one_after_the_other_each_get_every_device():
    models = {"proxy": ModelSettings(), "model": ModelSettings()}
    gpus = [Gpu(str(n), f"GPU-{n}", "a card") for n in range(2)]
    on_gpus, on_cores = (place(models, None, each, [0, 1], in_turns=True) for each in (gpus, []))
    assert [(spot.models, spot.gpus) for spot in on_gpus] == [(["proxy", "model"], [gpu]) for gpu in "01"]
    assert [(spot.models, spot.cores) for spot in on_cores] == [(["proxy", "model"], [0, 1])]


def test_models_that_do_not_fit_side_by_side_take_turns():
    wide = {"tensor_parallel_size": 2}
    assert gpus_of(2, a={}, b={}, c={}) == [("a+b+c", "0"), ("a+b+c", "1")]
    assert gpus_of(2, workers=1, a={}, b={}, c={}) == [("a+b+c", "0")]
    assert gpus_of(3, a={}, b={}, wide=wide) == [("a+b+wide", "01"), ("a+b", "2")]
    # It will say why it does not load, and hold up no other.
    assert gpus_of(1, wide=wide, a={}) == [("a+wide", "0")]
    for count, workers, options in ((1, None, wide), (2, 3, {})):
        with pytest.raises(Misconfigured, match="'b' needs"):
            gpus_of(count, workers, b=options)


def test_cpu_workers_get_their_own_cores():
    models = {"a": ModelSettings(), "b": ModelSettings()}
    assert [spot.cores for spot in place(models, None, [], range(5))] == [[0, 1], [2, 3, 4]]
    assert [(spot.models, spot.cores) for spot in place(models, 2, [], range(3))] == [
        (["a", "b"], [0]),
        (["a", "b"], [1, 2]),
    ]
    models |= {"tuned": ModelSettings(base="a", adapter="x"), "far": ModelSettings(engine="openai", base_url="x")}
    assert [spot.models for spot in place(models, None, [], range(1))] == [["far"], ["a", "b"]]
    with pytest.raises(Misconfigured, match="need a core each"):
        place(models, 4, [], range(3))


def test_an_adapter_brings_its_base_and_has_its_cap():
    models = {"a": {"default_max_tokens": 9}, "b": {}, "tuned": {"base": "a", "adapter": "x", "aliases": ["t"]}}
    chosen = with_models(Settings(models=models), ["t"])
    assert (list(chosen.models), list(chosen.bases()), chosen.default_cap("tuned")) == (["tuned", "a"], ["a"], 9)


def test_the_operators_options_win_and_each_engine_has_its_own_seed():
    model = ModelSettings(source="m", vllm={"enforce-eager": False, "hf_overrides": {"a": 1}})
    first, second = (engine_options(model, on_cpu=True) for _ in range(2))
    assert first["seed"] != second["seed"]
    line = " ".join(serve_arguments("name", first, []))
    assert "--no-enforce-eager" in line and '--hf-overrides {"a": 1}' in line
    assert "--allowed-media-domains none.invalid" in line


@pytest.mark.parametrize(
    "options",
    [
        {"lora_modules": "tuned=/a"},
        {"lora-modules": ["other=/b", "tuned=/a=b"]},
        {"lora_modules": [{"name": "tuned", "path": "/a"}]},
        {"lora_modules": '{"name": "tuned", "path": "/a"}'},
    ],
)
def test_an_adapter_is_run_only_by_a_model_of_its_name(options):
    base = Settings(models={"base": {"aliases": ["tuned", "gpt"], "vllm": options}})
    assert list(base.model_names()) == ["base", "gpt"]
    with pytest.raises(Misconfigured, match="need a model named 'tuned'"):
        with_models(base, ["tuned"])
    assert list(Settings(models={"tuned": {"vllm": options}}).model_names()) == ["tuned"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("lease_secnds = 3", "lease_secnds: Extra inputs"),
        ("[models.a]\nengine = 'openai'", "needs a base_url"),
        ("[models.a]\naliases = ['b']\n[models.b]", "'b' names two models"),
        ("[models.a]\nshortcuts.lables = false", "no shortcut 'lables'. There are: chat, completions, embeddings"),
        ("[models.a\n", "line 1"),
        ("[models.a]\nadapter = 'x'", "needs both base"),
        ("[models.a]\nbase = 'b'\nadapter = 'x'", "the base of 'a' must be a model here"),
        ("[models.b]\n[models.a]\nbase = 'b'\nadapter = 'x'\nvllm.seed = 1", "vllm belongs in models.b"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, monkeypatch, text, words):
    (tmp_path / "headrace.toml").write_text(text)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(Misconfigured, match=words):
        load_settings()
