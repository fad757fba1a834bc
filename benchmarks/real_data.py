"""Where the real data sets are. docs/data.md says where each comes from."""

import os
from pathlib import Path


def folder_of(name):
    folder = Path(os.environ.get("COHORTS", "")) / name
    if not folder.is_dir():
        raise SystemExit(
            f"This needs the data set {name}. Set COHORTS to the folder that holds it."
        )
    return folder
