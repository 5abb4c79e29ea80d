"""Who may use the gateway: the token, the login cookie, and what browsers say of a request's origin."""

import hmac
import ipaddress
from collections.abc import Collection, Mapping
from urllib.parse import urlsplit

from starlette.requests import cookie_parser

COOKIE = "metamesh_login"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def is_token(offered: str | bytes, token: str) -> bool:
    raw = offered if isinstance(offered, bytes) else offered.encode(errors="surrogatepass")
    return hmac.compare_digest(raw, token.encode(errors="surrogateescape"))


def login_cookie(token: str, until: int) -> str:
    """Signed with the token, so any replica can check it, and a new token ends every login."""
    signature = hmac.digest(token.encode(errors="surrogateescape"), b"login until %d" % until, "sha256")
    return f"{until}.{signature.hex()}"


def has_token(headers: Mapping[str, str], token: str, now: float) -> bool:
    scheme, _, offered = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return is_token(offered.strip().encode("latin-1"), token)
    cookie = cookie_parser(headers.get("cookie", "")).get(COOKIE, "")
    until = cookie.partition(".")[0]
    if not (until.isascii() and until.isdigit() and len(until) <= 12):
        return False
    return int(until) > now and is_token(cookie, login_cookie(token, int(until)))


def is_known_host(header: str, allowed: Collection[str]) -> bool:
    """A page can point its own name at 127.0.0.1, but the browser still sends that name as `Host`."""
    try:
        name = (urlsplit(f"//{header}").hostname or "").removesuffix(".")
    except ValueError:
        return False
    return is_loopback(name) or name.endswith(".localhost") or name in map(str.lower, allowed)


def is_from_another_page(method: str, headers: Mapping[str, str]) -> bool:
    """Programs send neither header. Another port of this machine is another page too."""
    if site := headers.get("sec-fetch-site"):
        follows_a_link = method in ("GET", "HEAD") and headers.get("sec-fetch-dest") == "document"
        return site not in ("same-origin", "none") and not follows_a_link
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2].lower() != headers.get("host", "").lower()
