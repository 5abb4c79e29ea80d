"""Warnings for the agent's log, each kind at most once a minute."""

import logging
import time

from metamesh.masking import without_secrets

log = logging.getLogger("metamesh")

QUIET_SECONDS = 60.0


class ThrottledWarnings:
    def __init__(self, agent_name: str) -> None:
        self._agent_name = agent_name
        self._quiet_until: dict[str, float] = {}

    def __call__(self, what: str, why: object) -> None:
        now = time.monotonic()
        if now >= self._quiet_until.get(what, 0.0):
            self._quiet_until[what] = now + QUIET_SECONDS
            log.warning("metamesh: %s: %s: %s", self._agent_name, what, without_secrets(str(why)[:500]))
