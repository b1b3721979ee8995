"""Who may connect. Both ports ask here."""

import hmac
import ipaddress
from collections.abc import Mapping
from urllib.parse import parse_qs, urlsplit

from exl_antislop.errors import AntislopError, shown

from .config import Config


def check_origin(config: Config, headers: Mapping[str, str]) -> None:
    """Refuse foreign Host names and other sites' pages. `headers` have lower-case names.

    Any web page can aim a request at 127.0.0.1, or point a name of its own there.
    """
    host = headers.get("host", "")
    name = _host_name(host)
    known = {"localhost", config.host.lower(), *map(_host_name, config.allow_host)}
    if not (name in known or _is_address(name) or "*" in config.allow_host) or not name:
        raise AntislopError(f"the host {shown(host)} is not allowed; start the server with --allow-host", "forbidden")
    origin = headers.get("origin")
    if origin is None or origin.lower() in (f"http://{host.lower()}", f"https://{host.lower()}"):
        return
    if not is_allowed_origin(config, origin):
        raise AntislopError(f"pages from {shown(origin)} are not allowed; use --allow-origin", "forbidden")


def is_allowed_origin(config: Config, origin: str) -> bool:
    """Whether the operator has let this site's pages in."""
    return any(allowed.rstrip("/").lower() in ("*", origin.lower()) for allowed in config.allow_origin)


def check_key(config: Config, headers: Mapping[str, str], query: str = "") -> None:
    """Refuse a request without the key. A websocket may give it in its `query`, since browsers cannot set headers."""
    offered = _offered_keys(headers) + parse_qs(query).get("api_key", [])
    if config.api_key and not (_is_among(config.api_key, offered) or _is_among(config.admin_key, offered)):
        raise AntislopError("a valid API key is needed, as a Bearer token or in x-api-key", "unauthorized")


def is_admin(config: Config, headers: Mapping[str, str]) -> bool:
    """Whether a request has the admin key. On a server without one, nobody has."""
    return _is_among(config.admin_key, _offered_keys(headers))


def check_admin(config: Config, headers: Mapping[str, str]) -> None:
    """Refuse a request without the admin key."""
    if not config.admin_key:
        raise AntislopError("to load and unload models, start the server with --admin-key", "forbidden")
    if not is_admin(config, headers):
        raise AntislopError("the admin key is needed, as a Bearer token or in x-admin-key", "unauthorized")


def _offered_keys(headers: Mapping[str, str]) -> list[str]:
    offered = [headers.get("x-api-key", ""), headers.get("x-admin-key", "")]
    scheme, _, token = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        offered.append(token.strip())
    return offered


def _is_among(key: str | None, offered: list[str]) -> bool:
    if not key:
        return False
    return any(hmac.compare_digest(other.encode(errors="replace"), key.encode()) for other in offered)


def _host_name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
