"""What keeps other web pages out: the name that a request asks for, and what browsers say of its origin."""

import ipaddress
from collections.abc import Collection, Mapping
from urllib.parse import urlsplit


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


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
