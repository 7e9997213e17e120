"""What c24d957 stored with its default life of 30 days is kept, and what asked for an expiry still has it."""

import pytest

from tests.released.golden import opened
from tests.released.scenes import PARTS
from tests.released.service import read
from tests.support.cluster import until

THIRTY_DAYS = 30 * 86400


def recorded(release, kind):
    return {
        then["id"]: then for then in release.replies.values() if isinstance(then, dict) and then.get("object") == kind
    }


def life_of(file):
    return file["expires_at"] and file["expires_at"] - file["created_at"]


@pytest.fixture(scope="module")
def release(open_release):
    return open_release("c24d957")


def test_a_file_has_an_expiry_only_if_it_asked_for_one(release):
    files = recorded(release, "file")
    # An upload that asked for exactly the default cannot be told from one that did not ask.
    (ambiguous,) = (
        id for id, then in files.items() if (then["purpose"], release.chosen_expiries.get(id)) == ("batch", THIRTY_DAYS)
    )
    chosen = release.chosen_expiries | {ambiguous: None}
    assert {id: life_of(read(release.http, f"/v1/files/{id}")) for id in files} == {id: chosen.get(id) for id in files}
    assert sum(life_of(then) == THIRTY_DAYS for then in files.values()) > 20


def test_an_upload_goes_on_from_its_last_part_and_has_the_expiry_that_it_asked_for(release):
    assert len(release.uploads) == 2
    for upload, first in release.uploads.items():
        second = release.client.request("POST", f"/uploads/{upload}/parts", files={"data": PARTS[1].encode()})["id"]
        file = release.client.request("POST", f"/uploads/{upload}/complete", {"part_ids": [first, second]})["file"]
        assert read(release.http, f"/v1/files/{file['id']}/content") == "".join(PARTS)
        assert life_of(file) == release.chosen_expiries.get(upload)


def test_a_year_on_only_what_asked_to_expire_is_gone(tmp_path):
    with opened("c24d957", tmp_path, age=365 * 86400) as release:
        jobs, files, chosen = recorded(release, "job"), recorded(release, "file"), release.chosen_expiries.keys()

        def gone():
            return jobs.keys() - {job.id for job in release.client.jobs()}

        # These go in the coordinator's first sweep, with any others that it would take.
        assert until(lambda: len(gone()) >= 2 and gone()) == jobs.keys() & chosen
        for id in files.keys() - chosen:
            assert read(release.http, f"/v1/files/{id}/content") == release.replies[f"/v1/files/{id}/content"]
        assert gone() == jobs.keys() & chosen
