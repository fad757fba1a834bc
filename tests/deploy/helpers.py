"""What the tests of the files in deploy/ share."""

import os
import shlex
import shutil
import subprocess
import sysconfig
from pathlib import Path

from distributed.cli import dask_scheduler, dask_worker

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def instructions(keyword):
    lines = (DEPLOY / "Dockerfile").read_text().replace("\\\n", " ").splitlines()
    # Docker takes an instruction in any case, and indented.
    found = (line for line in lines if line.upper().split()[:1] == [keyword])
    return [shlex.split(line)[1:] for line in found]


def cache_folder():
    settings = dict(pair.split("=") for line in instructions("ENV") for pair in line)
    return settings["NUMBA_CACHE_DIR"]


def dask_options(command):
    """Parsed by Dask's own command line, which refuses an option that it does not have."""
    program, role, *arguments = (word.replace("${BNSP_THREADS:-4}", "4") for word in command)
    assert program == "dask"
    main = {"scheduler": dask_scheduler.main, "worker": dask_worker.main}[role]
    options = main.make_context(role, arguments).params
    assert not options["preload_argv"]  # where unknown options end up
    return options


def validate(program, *arguments, **environment):
    """Gives what the program printed. It sees none of the caller's settings or credentials."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    assert shutil.which(program, path=path), f"{program} is not installed: see deploy/README.md"
    done = subprocess.run(
        [program, *arguments], env={"PATH": path, **environment}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done
