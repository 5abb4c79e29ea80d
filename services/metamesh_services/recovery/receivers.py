"""Where pages can go: the `[recovery.receivers.NAME]` tables."""

import base64
import binascii
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, model_validator

from metamesh.events.codec import digest
from metamesh.runtime.settings import Section

# It takes the pages that no rule sends elsewhere.
DEFAULT = "default"
SECRET_PREFIX = "whsec_"


def _is_http(url: SecretStr) -> SecretStr:
    try:
        parts = urlsplit(url.get_secret_value())
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise ValueError("expected a URL that starts with http:// or https://")
    return url


def decoded(secret: str) -> bytes | None:
    """The key in a Standard Webhooks secret, if this is one."""
    try:
        key = base64.b64decode(secret.removeprefix(SECRET_PREFIX).encode() + b"==")
    except binascii.Error:
        return None
    return key if secret.startswith(SECRET_PREFIX) else None


SecretUrl = Annotated[SecretStr, AfterValidator(_is_http)]
# In lower case, as the names of variables are folded to that.
ReceiverName = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_-]{0,63}$")]


class Receiver(Section):
    format: Literal["webhook", "slack", "pagerduty"] = "webhook"
    url: SecretUrl
    secret: SecretStr | None = None
    routing_key: SecretStr | None = None
    send_resolved: bool = True

    @property
    def address(self) -> str:
        """A hash of where its pages go."""
        return digest(*(each and each.get_secret_value() for each in (self.url, self.routing_key))).hex()

    @model_validator(mode="after")
    def _has_what_its_format_needs(self) -> Self:
        for name, needed_by in (("secret", "webhook"), ("routing_key", "pagerduty")):
            if bool(getattr(self, name)) != (self.format == needed_by):
                verb = "needs a" if self.format == needed_by else "takes no"
                raise ValueError(f"the {self.format} format {verb} {name}")
        if self.secret and not decoded(self.secret.get_secret_value()):
            raise ValueError("secret must be whsec_ and then base64, as from `openssl rand -base64 32`")
        return self
