"""`python doomed.py PATTERN ARGUMENT...` is `bnsp`, but gets `kill -9` just before it writes or
deletes a key that matches, and prints each task that it finishes."""

import os
import re
import signal
import sys

from bnsp_dask.cli.main import main
from bnsp_dask.storage.location import Location


def die_at(change):
    if re.search(sys.argv[1], change):
        os.kill(os.getpid(), signal.SIGKILL)


def watched(verb, method):
    def watch(location, key, *content, **options):
        die_at(change := f"{verb} {location}/{key}")
        method(location, key, *content, **options)
        if "/work/done/" in change:
            os.write(1, f"finished {change}\n".encode())

    return watch


if __name__ == "__main__":
    Location.write, Location.delete = (
        watched("set", Location.write),
        watched("delete", Location.delete),
    )
    main(sys.argv[2:])
