"""`python doomed.py PATTERN ARGUMENT...` is `bnsp`, but gets `kill -9` just before it writes or
deletes a key that matches, and prints each task that it finishes."""

import os
import re
import signal
import sys

from zarr.storage import LocalStore

from bnsp_dask.cli.main import main


def watched(change):
    async def watch(store, key, *value):
        path = f"{change.__name__} {store.root}/{key}"
        if re.search(sys.argv[1], path):
            os.kill(os.getpid(), signal.SIGKILL)
        await change(store, key, *value)
        if "/work/done/" in path:
            os.write(1, f"finished {path}\n".encode())

    return watch


if __name__ == "__main__":
    LocalStore.set, LocalStore.delete = watched(LocalStore.set), watched(LocalStore.delete)
    main(sys.argv[2:])
