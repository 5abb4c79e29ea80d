"""An expected failure ends a command with its cause, not with a traceback."""

import sys
from typing import NoReturn

from pydantic import ValidationError

from metamesh.events.codec import explain
from metamesh.questions.base import AskError
from metamesh.runtime.errors import StartError, UnavailableError
from metamesh_services.cli.terminal import err, say, text


def report(error: Exception) -> NoReturn:
    if not isinstance(error, StartError | UnavailableError | AskError | ValidationError):
        raise error
    for line in (explain(error) if isinstance(error, ValidationError) else str(error)).splitlines():
        say(text(line, "red"), to=err)
    sys.exit(2)
