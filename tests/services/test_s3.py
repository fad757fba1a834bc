import json
import os

import pytest
import s3fs
import xarray as xr
from moto.server import ThreadedMotoServer

import bnsp_dask as bnsp
from tests.projects import PIPELINES, bnsp_process, finish, wait_until, write_project

pytestmark = pytest.mark.service

KEY, SECRET = "testing-key-5f1c", "testing-secret-9b7e"


class Bucket:
    def __init__(self, name):
        self.name, self.port = name, 0
        self.start()
        address = f"http://127.0.0.1:{self.port}"
        self.options = {"key": KEY, "secret": SECRET, "endpoint_url": address}
        self.files = s3fs.S3FileSystem(**self.options, use_listings_cache=False)
        self.files.mkdir(name)
        self.environment = os.environ | {
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_ENDPOINT_URL": address,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_MAX_ATTEMPTS": "1",
        }

    def start(self):
        """The objects live in this process, so they outlast the server."""
        self.server = ThreadedMotoServer("127.0.0.1", self.port, verbose=False)
        self.server.start()
        self.port = self.server.get_host_and_port()[1]

    def stop(self):
        self.server.stop()
        self.server._server.server_close()

    def run(self, pipeline):
        return bnsp_process("run", pipeline, "--out", f"s3://{self.name}/a", env=self.environment)

    def assert_has(self, stores):
        paths = json.loads(self.files.cat(f"{self.name}/a/latest.json"))
        for step, store in stores.items():
            url = f"s3://{self.name}/a/{paths[step]}"
            remote = xr.open_datatree(url, engine="zarr", storage_options=self.options)
            xr.testing.assert_identical(remote, xr.open_datatree(store, engine="zarr"))


@pytest.fixture
def bucket(request, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    served = Bucket(f"study-{abs(hash(request.node.name))}")
    yield served
    served.stop()


@pytest.mark.parametrize("name", PIPELINES)
def test_both_stores_on_s3_outlive_a_lost_server_and_hold_no_credential(
    name, bucket, project, expected
):
    pipeline = project / f"{name}-report.toml"
    pipeline.write_text(PIPELINES[name].replace("report = false", ""))
    run = bucket.run(pipeline)
    wait_until(lambda: any("/done/" in key for key in bucket.files.find(f"{bucket.name}/a/result")))
    bucket.stop()
    status, lost = finish(run)
    assert (status, f"Error: s3://{bucket.name}/a/" in lost) == (75, True), lost
    bucket.start()
    status, printed = finish(bucket.run(pipeline))
    assert (status, "Resuming" in printed) == (0, True), printed
    bucket.assert_has(expected[name])
    everything = bucket.files.cat(bucket.files.find(bucket.name))
    assert not [key for key in everything if "/work/" in key]
    for content in (*everything.values(), lost.encode(), printed.encode()):
        assert KEY.encode() not in content
        assert SECRET.encode() not in content


def test_images_and_their_table_are_ingested_from_s3(bucket, tmp_path):
    folder = write_project(tmp_path / "study", 20, kinds=["images"])
    bucket.files.put(str(folder), f"{bucket.name}/study", recursive=True)
    url, out = f"s3://{bucket.name}/study", tmp_path / "remote"
    options = (
        "--participants",
        f"{url}/participants.tsv",
        "--mask",
        f"{url}/mask.nii.gz",
        "--out",
        out,
    )
    run = bnsp_process("ingest", "images", f"{url}/images/*", *options, env=bucket.environment)
    status, printed = finish(run)
    assert status == 0, printed
    files, table, mask = (folder / name for name in ("images/*", "participants.tsv", "mask.nii.gz"))
    local = bnsp.ingest_images(files, table, tmp_path / "local", mask=mask)
    xr.testing.assert_identical(bnsp.open_store(out), local)
