"""The tokens in force, and which of them a request shows: as itself, or in the console's cookie."""

import hashlib
import hmac

from metamesh.runtime.settings import Settings
from metamesh_services.gateway.grants import Grant
from metamesh_services.gateway.settings import MAIN_TOKEN, GatewaySettings

COOKIE = "metamesh_login"


def login_cookie(token: bytes, until: int, login_id: str) -> str:
    """Signed with the token, so any replica can check it, and a new token ends its logins."""
    signature = hmac.digest(token, f"login {login_id} until {until}".encode(), "sha256")
    return f"{until}.{login_id}.{signature.hex()}"


class Keyring:
    def __init__(self, common: Settings, settings: GatewaySettings) -> None:
        self.is_locked = False
        self.load(common, settings)

    def load(self, common: Settings, settings: GatewaySettings) -> None:
        granted = [(common.token, Grant(MAIN_TOKEN))] + [
            (each.token, Grant(each.name, each.role, None if "*" in each.agents else each.agents))
            for each in settings.tokens
        ]
        # A token read from a file often ends in a newline, which no header can carry.
        self._grants = {
            token.encode(errors="surrogateescape"): grant
            for secret, grant in granted
            if secret and (token := secret.get_secret_value().strip())
        }
        # By digest, so that the time that a look-up takes tells nothing of a token.
        self._by_digest = {hashlib.sha256(token).digest(): grant for token, grant in self._grants.items()}
        # Revoking the last token must not let everyone in.
        self.is_locked |= bool(self._grants)

    def for_token(self, offered: bytes) -> Grant | None:
        return self._by_digest.get(hashlib.sha256(offered).digest())

    def for_cookie(self, cookie: str, now: float) -> Grant | None:
        """Whether it has been signed out is for `Logins` to say."""
        until, login_id, *_ = *cookie.split("."), ""
        if not (cookie.isascii() and until.isdigit() and len(until) <= 12 and int(until) > now):
            return None
        for token, grant in self._grants.items():
            if hmac.compare_digest(cookie, login_cookie(token, int(until), login_id)):
                return grant
        return None
