import contextlib
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import bnsp_dask as bnsp
from bnsp_dask.storage import lease as leases
from bnsp_dask.storage.beginning import start_update
from bnsp_dask.storage.lease import LEASES, lease
from bnsp_dask.storage.location import Location
from bnsp_dask.storage.opening import open_whole
from tests.cohorts import rewrite_attributes, snapshot


@pytest.fixture(params=["disk", "url"])
def place(request, tmp_path):
    return Location.of(tmp_path / "s" if request.param == "disk" else f"memory://{tmp_path.name}")


def test_runs_that_start_together_never_both_write(place):
    inside, crowds, start = [], [], threading.Barrier(6)

    def run(number):
        start.wait()
        with contextlib.suppress(bnsp.UnavailableError), lease(place):
            inside.append(number)
            time.sleep(0.05)
            crowds.append(len(inside))
            inside.remove(number)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(run, range(6)))
    assert set(crowds) == {1}
    assert place.is_vacant()


def test_another_hosts_lease_holds_only_while_it_is_renewed(place, monkeypatch):
    monkeypatch.setattr(leases, "RENEW_SECONDS", 0.02)
    monkeypatch.setattr(leases, "_system", lambda: ["theirs"])
    with lease(place) as held:
        monkeypatch.setattr(leases, "_system", lambda: ["ours"])
        with pytest.raises(bnsp.UnavailableError, match="Another run"), lease(place):
            pass
        left_by_a_dead_run = (place / LEASES).read(held.url.rpartition("/")[2])
    monkeypatch.setattr(leases, "EXPIRY_SECONDS", 0.1)
    (place / LEASES).write("dead", left_by_a_dead_run)
    (place / LEASES).write("empty", b"")
    with lease(place):
        assert len((place / LEASES).children()) == 1


def test_overwrite_does_not_take_a_store_from_a_living_run(image_cohort, voxelwise_result):
    before = snapshot(voxelwise_result)
    with lease(Location.of(voxelwise_result)), pytest.raises(bnsp.UnavailableError):
        bnsp.fit_voxelwise(image_cohort, "age", voxelwise_result, overwrite=True)
    assert snapshot(voxelwise_result) == before


def test_an_append_that_was_overtaken_by_another_does_not_write(image_cohort, tmp_path):
    checked = open_whole(shutil.copytree(image_cohort, tmp_path / "c"))
    assert checked.attributes
    rewrite_attributes(tmp_path / "c", fingerprint="after another append")
    with pytest.raises(bnsp.UnavailableError, match="just changed"):
        start_update(checked, "", "value", [])


@pytest.mark.parametrize(
    "url", ["s3://KEY:hunter2@bucket/x", "s3://KEY:a/hunter2@bucket/x", "gs://b/x?token=hunter2"]
)
def test_a_url_with_a_credential_is_refused_without_showing_it(url, command, image_cohort):
    for arguments in (
        ("voxelwise", image_cohort, "--terms", "age", "--out", url),
        ("ingest", "table", "t", "--participants", url, "--out", "c"),
    ):
        status, printed = command(*arguments)
        assert status == 2
        assert "hunter2" not in printed


def test_a_failing_disk_is_not_taken_for_a_dead_rival(place, monkeypatch):
    def fail(*arguments):
        raise bnsp.UnavailableError("the disk is gone")

    (place / LEASES).write_json("rival", {"host": "theirs", "pid": 1, "system": ["theirs"]})
    monkeypatch.setattr(leases, "_is_renewed", fail)
    with pytest.raises(bnsp.UnavailableError, match="disk is gone"), lease(place):
        pass
    assert (place / LEASES).children() == ["rival"]
