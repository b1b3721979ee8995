"""How a server is set up."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Config:
    """`defaults` are settings for requests that do not give their own, such as the server's slop list."""

    host: str = "127.0.0.1"
    ws_port: int = 8080
    port: int = 8000
    api_key: str | None = None
    allow_no_key: bool = False
    allowed_origins: tuple[str, ...] = ()
    allowed_hosts: tuple[str, ...] = ()
    max_queue: int = 256
    grace_seconds: float = 30.0
    stall_seconds: float = 30.0
    log_prompts: bool = False
    defaults: Mapping[str, object] = field(default_factory=dict)
