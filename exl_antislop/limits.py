"""Stated limits on one request. They lie well above real use; docs/operating.md lists them."""

from .errors import InvalidRequest

JSON_DEPTH = 64
MESSAGE_BYTES = 8 * 2**20  # a frame or a body
FILE_BYTES = 256 * 2**20
PROMPT_CHARACTERS = 2_000_000
MESSAGES = 10_000
TOOLS = 512
EMBEDDED_TEXTS = 2_048
STOPS = 256
STOP_LENGTH = 256
PHRASES = 100_000
PHRASE_LENGTH = 1_000
LIST_CHARACTERS = 1_500_000
FOLDED_CHARACTERS = 3 * LIST_CHARACTERS  # a Hangul syllable comes apart into three
COMPILED_LIST_BYTES = 256 * 2**20  # for all requests together
HELD_BLANKS = 16  # characters of white space or emphasis in a row, over which a phrase's start is still held
MILD_BAN = 1_000  # a weight that divides a phrase's odds by less than this can spare it where it is likely
REGEXES = 128
COMPILED_REGEX_BYTES = 32 * 2**20  # for all requests together
REGEX_LENGTH = 2_000
REGEX_CHARACTERS = 32_000
REGEX_REPEATS = 10_000
REGEX_WINDOW = 4_096
# A request's regexes may run this long at a stretch, and earn the second figure back with each token.
REGEX_SECONDS = 0.25
REGEX_SECONDS_PER_TOKEN = 0.005
GRAMMAR_CHARACTERS = 200_000
# The search for a way round a ban. Past the first limit it backs up, and past the next two it gives up.
REDRAWS_AT_ONE_POSITION = 256
REWINDS_WITHOUT_PROGRESS = 1_024
REOPENED_TEXTS = 4
HELD_FOR_DEAD_ENDS = 32  # tokens that are kept rewindable although no match is under way
HELD_BYTES = 32 * 2**20  # of one request's logits
IMPOSSIBLE_LOGPROB = -9999.0  # how JSON, which has no infinity, writes one; OpenAI uses the same number
REGIONS = 5_000
REGION_LENGTH = 20_000
IMAGE_PIXELS = 80_000_000
ARCHIVE_FILES = 10_000
ARCHIVE_BYTES = 4 * 2**30  # unpacked


def check(what: str, size: int, limit: int) -> None:
    """Refuse a size past its limit. `what` completes "too many ..."."""
    if size > limit:
        raise InvalidRequest(f"too many {what}: {size:,}, and the limit is {limit:,}")
