"""The server's stated limits. Those on one request's settings are the engine's; docs/operating.md lists both."""

REQUESTS_PER_CONNECTION = 64
CHOICES = 64
ID_LENGTH = 256
IGNORED_FIELDS = 20
CONNECTIONS = 2048  # on both ports together
