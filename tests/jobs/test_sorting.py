from operator import itemgetter
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from headrace.jobs import sorting
from headrace.jobs.sorting import Sorter


@given(st.lists(st.tuples(st.binary(max_size=3), st.binary(max_size=3)), max_size=300), st.integers(1, 3000))
def test_the_sorter_sorts_however_often_it_spills(items, run_bytes):
    # Items with equal keys keep their order.
    sorter = Sorter(tuple[bytes, bytes], lambda item: len(item[1]), None, itemgetter(0), run_bytes)
    with patch.object(sorting, "_FAN_IN", 4):
        for item in items:
            sorter.add(item)
    assert list(sorter) == sorted(items, key=itemgetter(0))
