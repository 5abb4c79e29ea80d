"""An Azure deployment is part of the URL, and serves one model whatever the request's body says."""

import re
from typing import Any
from urllib.parse import quote

_DEPLOYMENT = re.compile(r"(?<=/deployments/)[^/]+(?=/?$)")


def for_model(sdk: Any, name: str) -> Any:
    """An OpenAI SDK client that reaches the model `name`: `sdk` itself, unless its URL has a deployment."""
    url, changed = _DEPLOYMENT.subn(quote(name, safe=""), str(getattr(sdk, "base_url", "")))
    if not changed:
        return sdk
    # Given to `copy`, a URL would make Azure's client forget where its other APIs are.
    other = sdk.copy()
    other.base_url = url
    return other
