"""Who may connect, and who is asking. Both ports ask here."""

import hashlib
import hmac
import ipaddress
import json
import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from urllib.parse import parse_qs, urlsplit

from exl_antislop.errors import AntislopError, shown
from exl_antislop.fields import listed

from .config.options import Config

_FORWARDED_FOR = re.compile(r"""for="?\[?([^\]";,]*)""", re.IGNORECASE)


@dataclass(frozen=True)
class Caller:
    """Who is asking. Callers that are equal take one turn in the queue."""

    turn: Hashable  # an HTTP address, or a websocket connection
    identity: str = field(compare=False)  # a digest of the keys offered, and of the address

    def owner(self, user: object = None) -> str:
        """Whose a cached prompt or a stored response is. `user` is the request's name for its end user."""
        return _digest([self.identity, listed(user or [])])


def identify(peer: str, headers: Mapping[str, str], query: str = "") -> Caller:
    """The caller at the address `peer`. Only a proxy on this machine is believed about whose turn it is."""
    forwarded = _forwarded_for(headers)
    keys = sorted(set(_offered_keys(headers, query)) - {""})
    turn = forwarded[-1] if forwarded and _is_loopback(peer) else peer
    return Caller(turn, _digest([keys, peer, forwarded]))


def joined_headers(items: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Headers by their lower-case names. A proxy may add its own line after a client's, and then both count."""
    headers: dict[str, str] = {}
    for name, value in items:
        name = name.lower()
        is_list = name in headers and name in ("x-forwarded-for", "x-real-ip", "forwarded")
        headers[name] = f"{headers[name]}, {value}" if is_list else value
    return headers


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
    offered = _offered_keys(headers, query)
    if _is_among(config.api_key, offered) or _is_among(config.admin_key, offered):
        return
    if config.api_key:
        raise AntislopError("a valid API key is needed, as a Bearer token or in x-api-key", "unauthorized")
    if not config.allow_no_key and not all(map(_is_loopback, _forwarded_for(headers))):
        raise AntislopError(
            "a proxy forwarded this request from another machine. Start the server with --api-key, "
            "or with --allow-no-key if everyone who can reach the proxy may use the model",
            "unauthorized",
        )


def is_admin(config: Config, headers: Mapping[str, str]) -> bool:
    """Whether a request has the admin key. On a server without one, nobody has."""
    return _is_among(config.admin_key, _offered_keys(headers))


def check_admin(config: Config, headers: Mapping[str, str]) -> None:
    """Refuse a request without the admin key."""
    if not config.admin_key:
        raise AntislopError("to load and unload models, start the server with --admin-key", "forbidden")
    if not is_admin(config, headers):
        raise AntislopError("the admin key is needed, as a Bearer token or in x-admin-key", "unauthorized")


def _forwarded_for(headers: Mapping[str, str]) -> list[str]:
    """The addresses that proxies say a request came through. The nearest proxy's word comes last."""
    plain = f"{headers.get('x-real-ip', '')},{headers.get('x-forwarded-for', '')}".split(",")
    addresses = [address.strip() for address in _FORWARDED_FOR.findall(headers.get("forwarded", "")) + plain]
    # Some proxies add the client's port, which changes with each connection.
    return [address.partition(":")[0] if address.count(":") == 1 else address for address in addresses if address]


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _offered_keys(headers: Mapping[str, str], query: str = "") -> list[str]:
    offered = [headers.get("x-api-key", ""), headers.get("x-admin-key", ""), *parse_qs(query).get("api_key", [])]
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


def _is_loopback(name: str) -> bool:
    return _is_address(name) and ipaddress.ip_address(name).is_loopback
