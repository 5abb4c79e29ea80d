"""Links into the user's tracing tool, from `recovery.trace_url`."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

IDS = ("trace_id", "run_id", "output_id", "agent_name")
# Other braces are left alone, as some tools take JSON in their addresses.
_PLACE = re.compile(r"\{(\w+)\}")


def checked(template: str) -> str:
    names = _PLACE.findall(template)
    if not re.fullmatch(r"https?://[^\s/?#{}\\]+[/?#]\S*", template):
        raise ValueError("expected a URL that starts with http:// or https://, with no id in its host")
    if not names or set(names).difference(IDS):
        raise ValueError(f"expected one or more of {', '.join(f'{{{name}}}' for name in IDS)}, and no other")
    return template


def trace_link(template: str | None, ids: Mapping[str, Any]) -> str | None:
    """None if an id that it needs is missing."""
    # A browser reads dots as a step up the path, however they are encoded.
    if not template or any(ids.get(name) in (None, "", ".", "..") for name in _PLACE.findall(template)):
        return None
    return _PLACE.sub(lambda place: quote(str(ids[place[1]]), safe=""), template)
