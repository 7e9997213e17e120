from headrace.api.wire.requests import ReadOptions, TableSpec

ASKED = {"input": "file-0", "model": "smol", "prompt": "{{ text }}", "read": {"sheet": "A"}}


class LaterOptions(ReadOptions):
    decimal: str = "."


class LaterSpec(TableSpec):
    name: str | None = None
    read: LaterOptions = LaterOptions()


def test_a_later_field_changes_a_requests_identity_only_when_it_is_set():
    first = TableSpec(**ASKED).identity()
    assert LaterSpec(**ASKED).identity() == first
    assert LaterSpec(**ASKED, name="Tickets").identity() == first | {"name": "Tickets"}
    assert LaterSpec(**ASKED | {"read": {"decimal": ","}}).identity()["read"]["decimal"] == ","
