"""Finds the server programs, and installs them with the system's package manager."""

import os
import shutil
import subprocess
import sys

from metamesh.runtime.errors import StartError

# For each program, its package in Debian and in Homebrew.
PACKAGES = {"nats-server": ("nats-server", "nats-server"), "redis-server": ("redis-server", "redis")}


def find(program: str) -> str | None:
    # Debian puts nats-server in /usr/sbin, which is not on an ordinary user's PATH.
    return shutil.which(program) or shutil.which(program, path="/usr/sbin:/usr/local/sbin:/opt/homebrew/bin")


def require(program: str) -> str:
    if path := find(program):
        return path
    raise StartError(f"{program} is not installed. Run `metamesh setup`.")


def _commands(missing: list[str]) -> list[list[str]]:
    if shutil.which("apt-get"):
        sudo = [] if os.geteuid() == 0 else ["sudo"]
        install = [
            "env",
            "DEBIAN_FRONTEND=noninteractive",
            "apt-get",
            "install",
            "-y",
            "--no-install-recommends",
        ]
        return [[*sudo, "apt-get", "update"], [*sudo, *install, *(PACKAGES[name][0] for name in missing)]]
    if shutil.which("brew"):
        return [["brew", "install", *(PACKAGES[name][1] for name in missing)]]
    raise StartError(f"Install {' and '.join(missing)}: neither apt-get nor Homebrew is here to do it.")


def setup() -> dict[str, str]:
    """Return where each program is."""
    if missing := [program for program in PACKAGES if not find(program)]:
        commands = _commands(missing)
        print(f"Installing {' and '.join(missing)} with:", file=sys.stderr)
        print(*(f"  {' '.join(command)}" for command in commands), sep="\n", file=sys.stderr, flush=True)
        for command in commands:
            try:
                subprocess.run(command, check=True, stdout=sys.stderr)
            except (OSError, subprocess.CalledProcessError) as error:
                raise StartError(f"`{' '.join(command)}` failed: {error}") from None
    return {program: require(program) for program in PACKAGES}
