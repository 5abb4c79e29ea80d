"""Recorded data, which lives outside the project and is named on the command line."""

import argparse
import gzip
import json
from pathlib import Path
from typing import Any


def rows(path: Path) -> list[dict[str, Any]]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def data_dir() -> Path:
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path, help="the folder of recorded data")
    folder: Path = parser.parse_args().data
    return folder
