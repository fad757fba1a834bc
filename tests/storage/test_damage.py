"""Whatever happens to a store's files, we give the right answer or an error that names it."""

import functools
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import bnsp_dask as bnsp
from bnsp_dask.storage import disk
from bnsp_dask.storage.draft import Draft
from bnsp_dask.storage.opening import open_whole
from tests.cohorts import as_images, ids, participants, snapshot
from tests.projects import CHECKOUT, assert_identical

FROZEN = CHECKOUT / "storage" / "v2"
KINDS = ["connectomes", "features", "images", "maps", "network", "study", "validation"]


def flip_a_bit(path, rng):
    content = bytearray(path.read_bytes())
    content[rng.integers(len(content))] ^= 1 << rng.integers(8)
    path.write_bytes(content)


def truncate(path, rng):
    path.write_bytes(path.read_bytes()[: rng.integers(path.stat().st_size)])


def delete(path, rng):
    path.unlink()


def everything_in(store):
    groups = {path.rpartition("/")[0] for path in open_whole(store).paths}
    return {group: bnsp.open_store(store, group).load() for group in groups}


def is_refused(store, expected, naming=""):
    """Whether reading all of the store fails. If it does not, it must give what is expected."""
    try:
        found = everything_in(store)
    except bnsp.BnspError as error:
        assert str(store) in str(error)
        assert naming in str(error)
        return True
    assert found.keys() == expected.keys()
    for group, dataset in found.items():
        xr.testing.assert_identical(dataset, expected[group])
    return False


def files_of(store):
    return sorted(path for path in store.rglob("*") if path.is_file() and path.name != ".access")


@pytest.mark.parametrize("damage", [delete, truncate, flip_a_bit])
@pytest.mark.parametrize(
    "kind",
    [kind if kind == "features" else pytest.param(kind, marks=pytest.mark.slow) for kind in KINDS],
)
def test_damage_to_each_file_in_turn_is_named_or_does_no_harm(kind, damage, rng, tmp_path):
    store = shutil.copytree(FROZEN / f"{kind}.zarr", tmp_path / "store")
    expected, files = everything_in(store), files_of(store)
    assert len(files) > 10
    for path in files:
        content, variable = path.read_bytes(), path.parent.relative_to(store).as_posix()
        damage(path, rng)
        is_chunk = path.name.startswith("c")
        refused = is_refused(store, expected, f"variable {variable} " if is_chunk else "")
        # A file ends in its seal twice over, and either copy will do.
        in_seal = damage is not delete and path.read_bytes().startswith(content[:-24])
        if refused or not (is_chunk and in_seal):
            assert refused or not is_chunk, path
            with pytest.raises(bnsp.BnspError, match=variable if variable != "." else "store"):
                bnsp.verify(store)
        path.write_bytes(content)
    assert bnsp.verify(store)["Verdict"] == "whole"


@pytest.mark.parametrize(
    "kind",
    [kind if kind == "features" else pytest.param(kind, marks=pytest.mark.slow) for kind in KINDS],
)
def test_a_copy_stopped_after_each_file_is_refused_or_right(kind, rng, tmp_path):
    original, copy = FROZEN / f"{kind}.zarr", tmp_path / "copy"
    expected, files = everything_in(original), files_of(original)
    files.sort(
        key=lambda path: (path != original / "zarr.json", rng.random())
    )  # the worst: root first
    refusals = []
    for path in files:
        (copy / path.relative_to(original)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy / path.relative_to(original))
        refusals.append(is_refused(copy, expected))
    assert refusals[0]
    assert not refusals[-1]


@pytest.fixture
def cohort(rng, tmp_path):
    table = participants(rng, 30).assign(iq=rng.normal(size=30))
    values = rng.normal(size=(30, 4, 4, 4)) + table["age"].to_numpy()[:, None, None, None]
    images = as_images(values, table["participant_id"])
    bnsp.ingest_images(dict(list(images.items())[:20]), table, tmp_path / "earlier")
    shutil.copytree(tmp_path / "earlier", tmp_path / "cohort")
    bnsp.ingest_images(images, table, tmp_path / "cohort", append=True)
    return tmp_path / "cohort"


@pytest.mark.slow
def test_one_file_left_over_from_another_fit_or_from_before_an_append_is_noticed(cohort, tmp_path):
    for terms in ("age,iq", "iq,age"):
        bnsp.fit_voxelwise(cohort, terms, tmp_path / terms)
    for old, new in ((tmp_path / "age,iq", tmp_path / "iq,age"), (tmp_path / "earlier", cohort)):
        expected = everything_in(new)
        chunks = [
            path
            for path in files_of(old)
            if path.name.startswith("c") and (new / path.relative_to(old)).exists()
        ]
        assert chunks
        for path in chunks:
            content = (target := new / path.relative_to(old)).read_bytes()
            shutil.copy(path, target)
            assert is_refused(new, expected, "from another store"), path
            target.write_bytes(content)


def test_each_command_names_a_lost_chunk_and_writes_nothing(command, tmp_path):
    folder = shutil.copytree(FROZEN, tmp_path / "stores")
    cases = {
        "maps.zarr/significant": [
            "report {}/maps.zarr --out {}/r.html",
            "export {}/maps.zarr --out {}/e",
            "info {}/maps.zarr",
        ],
        "network.zarr/posterior/edge_effect": [
            "predict {}/network.zarr {}/connectomes.zarr --out {}/p.tsv"
        ],
        "images.zarr/value": [
            "voxelwise {}/images.zarr --terms age --out {}/m.zarr",
            "verify {}/images.zarr",
        ],
    }
    for variable, commands in cases.items():
        next((folder / variable).glob("c*")).unlink()
        before = snapshot(folder)
        for arguments in commands:
            status, printed = command(*arguments.replace("{}", str(folder)).split())
            store, _, path = variable.partition("/")
            assert status == 2, arguments
            assert f"{store} is damaged" in printed
            assert f"variable {path} lacks" in printed
        assert snapshot(folder) == before


def test_plain_xarray_notices_a_flipped_bit(tmp_path):
    store = shutil.copytree(FROZEN / "images.zarr", tmp_path / "store")
    content = bytearray((store / "value" / "c.0.0").read_bytes())
    content[len(content) // 2] ^= 1
    (store / "value" / "c.0.0").write_bytes(content)
    with pytest.raises(ValueError, match="checksum"):
        xr.open_zarr(store).value.load()


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("event", ["refitted", "renamed"])
def test_an_open_result_fails_once_its_store_is_replaced_or_gone(version, event, cohort, tmp_path):
    store = shutil.copytree(FROZEN.with_name(version) / "maps.zarr", tmp_path / "maps")
    maps = bnsp.open_store(store)
    if event == "refitted":
        bnsp.fit_voxelwise(cohort, "iq", store, overwrite=True)
    else:
        store.rename(tmp_path / "elsewhere")
    for use in (
        maps.pip.compute,
        maps.significant.compute,
        maps.bnsp.clusters,
        lambda: bnsp.export(maps, tmp_path / "e"),
    ):
        with pytest.raises(bnsp.BnspError, match=r"has been replaced|does not exist"):
            use()


def interrupt_before_publishing(fit, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Draft, "publish", interrupt)
        fit()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bnsp_dask.StatisticalWarning")
@pytest.mark.parametrize("analysis", ["voxelwise", "network"])
def test_damaged_work_is_recomputed_and_whole_work_is_not(
    analysis, cohort, connectome_cohort, rng, tmp_path, monkeypatch
):
    fit = functools.partial(bnsp.fit_voxelwise, cohort, "age,iq")
    if analysis == "network":
        fit = functools.partial(
            bnsp.fit_network, connectome_cohort, "score", chains=2, warmup=20, draws=300
        )
    fit(tmp_path / "expected")
    interrupt_before_publishing(lambda: fit(tmp_path / "unfinished"), monkeypatch)
    files = [
        path.relative_to(tmp_path / "unfinished") for path in files_of(tmp_path / "unfinished")
    ]
    files.remove(Path("work/zarr.json"))  # without it, nothing says whose work this is
    redone, doing = [], Draft.doing
    monkeypatch.setattr(Draft, "doing", lambda *task: redone.append(task) or doing(*task))
    # Each file is damaged in one of the four runs after the first.
    for number, some in enumerate([[], *np.array_split(rng.permutation(files), 4)]):
        out = shutil.copytree(tmp_path / "unfinished", tmp_path / str(number))
        for path in some:
            rng.choice([delete, truncate, flip_a_bit])(out / path, rng)
        fit(out)
        assert bool(redone) == bool(len(some))
        assert_identical(out, tmp_path / "expected")
        assert bnsp.verify(out)["Verdict"] == "whole"


def test_what_is_marked_done_or_published_has_been_flushed(cohort, tmp_path, monkeypatch):
    out, flushed, promises, write, flush = tmp_path / "maps", set(), [], disk.write, disk.flush

    def noting_flush(folder, keys):
        flush(folder, keys := list(keys))
        flushed.update(folder / key for key in keys)

    def checking_write(folder, key, content, *more):
        if "/done/" in key:
            promises.append({folder / each for each in json.loads(content[:-4])} - flushed)
        elif folder / key == out / "zarr.json":
            promises.append(
                {path for path in files_of(out) if not {"work", ".leases"} & set(path.parts)}
                - flushed
            )
        write(folder, key, content, *more)

    monkeypatch.setattr(disk, "flush", noting_flush)
    monkeypatch.setattr(disk, "write", checking_write)
    bnsp.fit_voxelwise(cohort, "age", out)
    assert len(promises) > 5
    assert not set().union(*promises)
    assert out / "zarr.json" in flushed


def test_two_appends_to_the_same_cohort_do_not_pass_for_each_other(rng, tmp_path):
    table, values = (
        participants(rng, 22),
        pd.DataFrame(rng.normal(size=(22, 3)), ids(22), list("abc")),
    )
    for name, newcomer in (("a", 20), ("b", 21)):
        base = bnsp.ingest_table(values[:20], table, tmp_path / name)
        bnsp.ingest_table(values.iloc[[newcomer]], table, tmp_path / name, append=True)
    np.testing.assert_allclose(base.value, values[:20], rtol=1e-6)  # opened before the append
    expected = everything_in(tmp_path / "b")
    shutil.copy(tmp_path / "a/value/c.0.0", tmp_path / "b/value/c.0.0")
    assert is_refused(tmp_path / "b", expected, "from another store")


def test_a_lost_chunk_of_format_1_is_not_given_a_checksum(tmp_path):
    store = shutil.copytree(FROZEN.with_name("v1") / "features.zarr", tmp_path / "store")
    (store / "value/c/0/0").unlink()
    assert "value are either empty or lost" in bnsp.verify(store)["Verdict"]
    table = pd.DataFrame({"id": ["sub-21"], "age": 30.0, "site": "A"})
    with pytest.raises(bnsp.BnspError, match="may be damaged: value lacks c/0/0"):
        bnsp.ingest_table(pd.DataFrame(1.0, ["sub-21"], list("abc")), table, store, append=True)


def test_a_damaged_or_altered_result_is_not_done_and_can_be_replaced(tmp_path):
    store = shutil.copytree(FROZEN / "maps.zarr", tmp_path / "maps")
    fit = functools.partial(
        bnsp.fit_voxelwise, xr.open_zarr(FROZEN / "images.zarr"), "age", store, adjust="site"
    )
    (store / "pip" / "c.0.0").unlink()
    with pytest.raises(bnsp.BnspError, match="variable pip lacks"):
        fit()
    zarr.open_group(store).attrs["note"] = "mine"
    with pytest.raises(bnsp.BnspError, match="other software wrote to it"):
        fit()
    assert bnsp.verify(fit(overwrite=True))["Verdict"] == "whole"
