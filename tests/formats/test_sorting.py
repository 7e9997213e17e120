from operator import itemgetter
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from headrace.formats import sorting
from headrace.formats.sorting import Sorter


@given(st.lists(st.tuples(st.binary(max_size=3), st.binary(max_size=3)), max_size=300), st.integers(1, 3000))
def test_the_sorter_sorts_however_often_it_spills(items, run_bytes):
    # Items with equal keys keep their order.
    sorter = Sorter(tuple[bytes, bytes], lambda item: len(item[1]), None, itemgetter(0), run_bytes)
    with patch.object(sorting, "_FAN_IN", 4), patch.object(sorting, "_FRAME_BYTES", 300):
        for item in items[:100]:
            sorter.add(item)
        sorter.add_run(sorter.pack(items[100:150]))
        sorter.extend(items[150:])
        assert list(sorter) == sorted(items, key=itemgetter(0))


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 60).map(bytes)), max_size=60))
def test_large_items_are_merged_from_few_runs_at_a_time(items):
    merge, widths = sorting.merged, []

    def watched(runs, key):
        runs = [list(run) for run in runs]
        widths.append(sum(max((len(data) for frame in run for _, data in frame), default=0) for run in runs))
        return merge(map(iter, runs), key)

    sorter = Sorter(tuple[int, bytes], lambda item: len(item[1]), None, itemgetter(0), 500)
    with patch.object(sorting, "_MERGE_BYTES", 100), patch.object(sorting, "merged", watched):
        for item in items:
            sorter.add(item)
        assert list(sorter) == sorted(items, key=itemgetter(0))
    assert max(widths, default=0) <= 2 * 60
