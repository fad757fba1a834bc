"""Ending a command promptly on SIGTERM, as schedulers ask, or on Ctrl-C."""

import contextlib
import os
import shutil
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from typing import NoReturn

_SECONDS_TO_TIDY = 7
_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextlib.contextmanager
def ending_on_signals(status: int) -> Iterator[None]:
    """Turn a signal into a KeyboardInterrupt, so that jobs and leases go, and then exit at once.

    A kernel cannot be interrupted. Python's own exit would wait for it, or crash beneath it. If
    one holds the main thread, another thread hears of the signal, and ends the process.
    """
    signalled, (heard, told) = threading.Event(), socket.socketpair()
    # Tasks that are cut short leave copies of subjects' files, so all go in a folder of this run's.
    usual_scratch, tempfile.tempdir = tempfile.tempdir, (scratch := tempfile.mkdtemp("-bnsp"))

    def end() -> NoReturn:
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(status)

    def listen() -> None:
        with heard:
            while numbers := heard.recv(64):
                if set(numbers) & set(_SIGNALS):
                    signalled.set()
                    time.sleep(_SECONDS_TO_TIDY)
                    end()

    told.setblocking(False)
    threading.Thread(target=listen, daemon=True).start()
    earlier = signal.set_wakeup_fd(told.fileno())
    on_term = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        if signalled.is_set():
            sys.stdout.flush()
            end()
        tempfile.tempdir = usual_scratch
        shutil.rmtree(scratch, ignore_errors=True)
        signal.signal(signal.SIGTERM, on_term)
        signal.set_wakeup_fd(earlier)
        told.close()
