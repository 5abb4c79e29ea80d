"""Where the mesh is, for a program that was not told."""

import os
from pathlib import Path

DEFAULT_NATS_PORT = 4222


def default_data_dir() -> Path:
    if chosen := os.environ.get("METAMESH_DATA_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share") / "metamesh"


def address_file(data_dir: Path, server: str) -> Path:
    """Holds a private server's URL for as long as `metamesh up` runs it."""
    return data_dir / f"{server}.url"


def private_url(server: str, data_dir: Path | None = None) -> str | None:
    try:
        return address_file(data_dir or default_data_dir(), server).read_text().strip() or None
    except (OSError, RuntimeError):
        return None


def find_nats_url(data_dir: Path | None = None) -> str:
    return (
        os.environ.get("METAMESH_NATS_URL")
        or private_url("nats", data_dir)
        or f"nats://127.0.0.1:{DEFAULT_NATS_PORT}"
    )
