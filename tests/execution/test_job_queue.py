import pytest

import bnsp_dask as bnsp
from bnsp_dask.execution import job_queue
from bnsp_dask.execution.cluster_file import _job_options, make_job, read_queue
from bnsp_dask.execution.watch import Census, Seen, Watch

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


def queue_of(kind, tmp_path, more=""):
    (tmp_path / "c.toml").write_text('shared_folder = "."' + FILE.replace("slurm", kind) + more)
    return read_queue(tmp_path / "c.toml")


@pytest.mark.parametrize(
    ("kind", "more", "lines"),
    [
        ("slurm", "", ["--cpus-per-task=8", "--mem=15G", "-t 1-02:00:00"]),
        ("pbs", "", ["-l select=1:ncpus=8:mem=15GB", "-l walltime=26:00:00"]),
        ("sge", "", ["-pe smp 8", "-l h_vmem=1908M", "-l h_rt=26:00:00"]),
        ("sge", 'job_extra_directives = "-pe omp 8"\nresource_spec = "mem=2G"', ["-l mem=2G"]),
    ],
)
def test_a_job_asks_for_its_cores_memory_and_time(kind, more, lines, tmp_path):
    script = make_job(queue_of(kind, tmp_path, more), "tcp://scheduler", "job0").job_script()
    assert set(lines) <= {line.partition(" ")[2] for line in script.splitlines()}
    assert script.count("-pe ") == (kind == "sge")


@pytest.mark.parametrize(
    ("kind", "line"),
    [
        ("pbs", "{}.server me batch bnsp -- 1 8 15gb 26:00 {} --"),
        ("sge", "  {} 0.5 bnsp me {} 01/02/2027 10:00:00 8"),
    ],
)
def test_jobs_follow_the_work_and_one_that_fails_in_the_queue_is_replaced(
    kind, line, tmp_path, monkeypatch
):
    states, waiting, failed = {}, *(("Q", "C") if kind == "pbs" else ("qw", "Eqw"))

    def ask(command, *arguments):
        if command == "qsub":
            states[str(len(states))] = waiting
            return f"Your job {len(states) - 1} has been submitted", None
        states.update(dict.fromkeys(arguments, None))
        return "Job id\n---\n" + "\n".join(line.format(*x) for x in states.items() if x[1]), None

    monkeypatch.setattr(job_queue, "_ask", ask)
    monkeypatch.setattr(job_queue, "_BETWEEN_LISTINGS", 0)
    jobs, first = job_queue.Jobs(queue_of(kind, tmp_path), "tcp://scheduler", None, Watch()), "job0"
    jobs.submit_first()
    jobs.tend(Census({"a": Seen(first, False, 8, {})}, 20))
    assert list(states.values()) == [waiting] * 3
    states["1"] = failed
    for _ in range(2):
        jobs.tend(Census({"a": Seen(first, False, 8, {})}, 1000))
    assert [number for number in states if states[number]] == [*"0234"]
    jobs.close()
    assert not any(states.values())
