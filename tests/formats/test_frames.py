import msgspec
import pytest

from headrace.base import versions
from headrace.base.errors import Misconfigured
from headrace.formats.frames import Frames
from headrace.jobs.records import OUTCOMES, PLAN, SEGMENT, Origin, Outcome, Reply, Task


def test_format_1_still_opens():
    stored = bytes.fromhex(
        "485201001d00000000000000140000000000000028b52ffd2014a10000919392010292c403226122c403226222c4027b7d"
    )
    assert list(PLAN.unpack(stored)) == [Task([1, 2], [b'"a"', b'"b"'], b"{}")]


@pytest.mark.parametrize(
    ("frames", "format"), [(PLAN, versions.PLAN), (SEGMENT, versions.SEGMENT), (OUTCOMES, versions.OUTCOMES)]
)
def test_a_newer_format_is_refused_by_its_name(frames, format):
    stored = Frames(int, format._replace(version=format.version + 1)).pack([1])
    with pytest.raises(Misconfigured, match=f"^{format.name} has format version .* Upgrade Headrace"):
        list(frames.unpack(stored))


def test_the_first_releases_reader_skips_an_outcomes_origin():
    class FirstOutcome(msgspec.Struct, array_like=True):
        index: int
        reply: Reply

    reply = Reply(200, b"{}")
    stored = SEGMENT.pack([Outcome(3, reply, Origin("job_0", "smol", "one"))])
    assert list(Frames(FirstOutcome, versions.SEGMENT._replace(version=1)).unpack(stored)) == [FirstOutcome(3, reply)]
