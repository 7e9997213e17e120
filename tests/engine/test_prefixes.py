"""Prefixes shared to the token, on vLLM's real schedulers. A fake runner checks every cache slot that a row reads."""

import pytest

from tests.support.real import run_on

WORKLOADS = ["labels-16", "labels-32", "labels-64", "short", "articles", "labels-gemma-4", "articles-gpt-oss"]


@pytest.fixture(scope="module")
def prefix_report(version):
    return run_on(version, "-m", "tests.support.prefixes")


@pytest.fixture(params=["sync", "async"])
def scheduled(prefix_report, request):
    return prefix_report[request.param]


def _ended_cleanly(run):
    return (run["unfinished"], run["leaked"]) == (0, 0)


def test_rows_read_only_their_own_prefix_under_preemption_aborts_and_resets(scheduled):
    assert len(scheduled["pressure"]) == 10
    for run in scheduled["pressure"]:
        assert _ended_cleanly(run)
        assert run["copies"] > 20
        assert min(run["preemptions"] - run["preempted_by_resets"], run["aborts"], run["resets"]) > 0


def test_sessions_share_prefixes_in_a_cache_that_only_just_holds_them(scheduled):
    assert len(scheduled["sessions"]) == 3
    for run in scheduled["sessions"]:
        assert _ended_cleanly(run)
        assert min(run["copies"], run["turns"]) > 20 and run["aborts"] > 0


@pytest.mark.parametrize("layout", ["plain", "windows", "mamba"])
def test_label_sessions_deadlock_a_full_cache_unless_they_keep_to_their_budget(scheduled, layout):
    runs = scheduled["budgets"][layout]
    assert runs["no budget"]["unfinished"] > 0
    assert _ended_cleanly(runs["budget"]) and runs["budget"]["most_sessions"] > 2
    # vLLM's size of the cache in tokens is no guard, but for plain attention.
    assert (runs["by tokens"]["unfinished"] > 0) == (layout != "plain")


def test_a_model_with_sliding_windows_gives_the_same_logprobs_with_prefixes_shared(version):
    report = run_on(version, "-m", "tests.support.prefixes.logprobs", "gemma4_text")
    roomy, cramped = report["roomy"], report["cramped"]
    assert report["block sizes"] == [32, 64, 64]
    assert max(roomy["error"], cramped["error"]) < 1e-4
    assert min(roomy["copies"], cramped["copies"], cramped["preemptions"]) > 0
    assert roomy["tokens"] < cramped["tokens"]
    # One wrong token anywhere in the window would show. So do a token too many, and a lost copy in each group.
    assert min(report["least effect"], *report["sabotaged"]) > 1e-2


def test_the_probe_notices_a_fault_that_moves_only_a_sure_models_second_choice(prefix_report):
    assert prefix_report["agreement"] == [True, True, False, False]


def test_the_slot_check_notices_broken_sharing(prefix_report):
    assert list(prefix_report["sabotage"].values()) == [True] * 5


@pytest.mark.parametrize("workload", WORKLOADS)
def test_prompt_tokens_are_within_a_tenth_of_the_tree_of_prefixes(scheduled, workload):
    case = scheduled["savings"][workload]
    ours, stock, (tree, later) = case["ours"], case["stock"], case["fewest"]
    assert _ended_cleanly(ours)
    assert tree <= ours["tokens"] - later <= 1.1 * tree < stock["tokens"] - later
    assert ours["steps"] <= 1.15 * stock["steps"] + 2


@pytest.mark.parametrize("case", ["unmarked", "compressed", "convolution", "padded"])
def test_unmarked_rows_and_unsuitable_caches_are_scheduled_as_by_vllm(scheduled, case):
    ours, stock = scheduled["as_stock"][case]["ours"], scheduled["as_stock"][case]["stock"]
    assert ours == stock
    assert _ended_cleanly(ours) and ours["steps"] > 0


def test_a_finished_row_lends_to_the_next_and_the_count_of_cached_tokens_says_so(scheduled):
    assert scheduled["edges"]["one at a time"]["cached"] == [0, 41, 43, 32, 9]
    assert scheduled["edges"]["whole blocks"]["cached"] == [0, 63]


def test_rows_with_prompt_logprobs_or_media_borrow_nothing(scheduled, prefix_report):
    assert scheduled["edges"]["prompt logprobs"]["cached"] == [0, 0]
    assert prefix_report["media"] == [True, False]


def test_a_row_that_needs_the_whole_cache_runs_without_a_copy(scheduled):
    run = scheduled["edges"]["no spare block"]
    assert _ended_cleanly(run) and run["cached"] == [0, 32]


def test_rows_wait_a_step_only_for_a_gain_that_is_worth_one(scheduled):
    small, large = scheduled["edges"]["small gain"], scheduled["edges"]["large gain"]
    assert (small["steps"], small["cached"]) == (1, [0, 0])
    assert (large["steps"], large["cached"]) == (2, [0] + [20] * 39)


def test_rows_wait_for_a_gain_that_is_slight_or_behind_rows_that_share_nothing(scheduled):
    assert scheduled["edges"]["gain of a fifteenth"]["cached"] == [0] + [2] * 39
    assert scheduled["edges"]["late gain"]["cached"] == [0] * 41 + [20] * 39


def test_rows_wait_for_a_leader_whose_prompt_takes_several_steps(scheduled):
    assert scheduled["edges"]["long leader"]["cached"] == [0] + [62] * 8


def test_the_bytes_copied_in_one_step_are_bounded(scheduled):
    run = scheduled["edges"]["huge blocks"]
    assert _ended_cleanly(run) and run["most_copies"] == 8


def test_sharing_is_refused_with_a_reason_where_it_does_not_suit(prefix_report):
    expected = {
        "runner_type": "does not generate",
        "is_encoder_decoder": "not a plain decoder",
        "is_hybrid": "recurrent state",
        "use_mla": "MLA",
        "own retention": "prefix_cache_retention_interval",
        "enable_prefix_caching": "caching is off",
        "cache_dtype": "int8_per_token_head",
        "kv_transfer_config": "KV connector",
        "enabled": "other outputs",
        "speculative_config": "speculatively",
        "pipeline_parallel_size": "pipeline-parallel",
        "decode_context_parallel_size": "context-parallel",
        "worker_cls": "not known to copy",
        "scheduler_cls": "scheduler_cls",
        "_get_local_prefix_cache_hit": "has moved",
        "unpin_blocks": "has moved",
    }
    reasons = prefix_report["refusals"]
    assert reasons["nothing"] is reasons["sliding_window"] is None
    assert [name for name, words in expected.items() if words not in (reasons[name] or "")] == []


def test_sharing_is_refused_just_where_vllms_copies_would_go_astray(prefix_report, version):
    pinned, unpinned = prefix_report["pinning"]
    assert pinned == {"astray": [False, False], "reason": None}
    if version < "0.35":
        assert unpinned == pinned
    else:
        # One copy is right, so a probe of one shows nothing.
        assert unpinned["astray"] == [False, True]
        assert "Without pinned memory" in (unpinned["reason"] or "")
