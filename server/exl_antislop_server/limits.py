"""The server's stated limits. Those on one request's settings are the engine's; docs/operating.md lists both."""

REQUESTS_PER_CONNECTION = 64
CHOICES = 64
ID_LENGTH = 256
IGNORED_FIELDS = 20
CONNECTIONS = 2048  # on both ports together
UPLOAD_BYTES = 2**30  # of all files in one request from the page
UPLOAD_FILES = 1_000
UPLOAD_BYTES_A_SECOND = 2**18  # a slower upload times out
STORED_RESPONSE_BYTES = 64 * 2**20  # for all clients together
