"""Keeps the credentials in a URL out of logs and errors."""

import re

# A password may hold a slash that nobody escaped, as generated ones often do.
_USERINFO = re.compile(r"(?<=://)(?:\S{1,2048}|[^/\s]+)@")
_PASSWORD_PARAMETER = re.compile(r"(?<=password=)[^&\s]+")


def without_secrets(text: str) -> str:
    return _PASSWORD_PARAMETER.sub("***", _USERINFO.sub("***@", text))
