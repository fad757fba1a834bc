import pytest

import bnsp_dask as bnsp
from bnsp_dask.execution.job_queue import _job_options, read_queue

FILE = """
kind = "slurm"
max_jobs = 4
[job]
cores = 8
memory = "16GB"
walltime = "1-02:00:00"
"""


def test_workers_leave_before_the_wall_time(tmp_path):
    (tmp_path / "c.toml").write_text(FILE)
    queue = read_queue(tmp_path / "c.toml")
    _, lifetime, _, stagger, *_ = _job_options(queue)["worker_extra_args"]
    assert 20 * 3600 < int(lifetime[:-1]) + int(stagger[:-1]) < 25 * 3600
    assert queue.tls


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("max_jobs", "max_job", "Did you mean 'max_jobs'"),
        ("cores = 8", "cores = 8\nqeue = 'a'", "'qeue' is not a setting"),
        ("1-02:00:00", "02:00", "should be HH:MM:SS"),
        ("16GB", "16", "memory is"),
        ("walltime", "#", "walltime is missing"),
    ],
)
def test_a_mistake_in_a_cluster_file_is_named(old, new, message, tmp_path):
    (tmp_path / "c.toml").write_text(FILE.replace(old, new))
    with pytest.raises(bnsp.BnspError, match=message):
        read_queue(tmp_path / "c.toml")
