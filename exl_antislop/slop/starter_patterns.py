"""The starter set of sentence patterns: a claim that is denied only to set up another. It is model-written.

Ordinary negation must pass, so each pattern asks for more than "not" and "but": halves that are parallel, or a word
such as "just". Each starts at the negation, so that no other text is held for it.
"""

_NOT = r"\b(?:not|(?:is|was|are|were)n['’]t)"
_IS_NOT = r"\b(?:(?<=(?:\bis|\bwas|\bare|\bwere|['’]s|['’]re) )not|(?:is|was|are|were)n['’]t)"
_DOES_NOT = r"\b(?:(?<=\b(?:do|does|did) )not|(?:do|does|did)n['’]t)"
_JUST = r"(?:just|merely|simply)"
_ARTICLE = r"(?:an?|the)"
_WORD = r"[\w'’*-]+"
_FEW_WORDS = rf"(?:{_WORD} ){{0,4}}{_WORD}"
_PHRASE = rf"(?:{_WORD},? ){{0,9}}{_WORD}"
_DASH = r" ?(?:[—–]|--| - ) ?"
_BUT = rf"(?:[,;]? |{_DASH})but (?:rather |instead )?"
_PAUSE = rf"(?:[.,;:] |{_DASH})"
_END = r"(?=[.!;—]|\Z)"
_IT_IS = r"(?:it|this|that|they|he|she|you|we)(?: is| was| are| were|['’]s|['’]re) (?!not\b)"
_SENTENCE_START = r"(?=not?\b)(?<=^|[.!?…][\"”*]? |[\n\"“*—])"

_PATTERNS = {
    "not just X, but Y": rf"(?:{_NOT} {_JUST}|\bno longer {_JUST}) {_PHRASE}{_BUT}(?!(?:I|he|she|we|you|then)\b)\w",
    "not with X, but with Y": (
        rf"{_NOT} (with|by|from|in|of|for|as|through|about|because|out of) {_FEW_WORDS}{_BUT}\1\b"
    ),
    "is not an X, but a Y": rf"{_IS_NOT} an? {_FEW_WORDS}{_BUT}an? (?!few\b|little\b)",
    "not X, but Y.": rf"(?:{_IS_NOT}|{_SENTENCE_START}not) {_WORD}{_BUT}(?!(?:still|then|yet|no)\b){_WORD}{_END}",
    "isn't just X. It's Y": rf"{_IS_NOT} (?:{_JUST}|only) {_PHRASE}{_PAUSE}{_IT_IS}",
    "isn't an X. It's a Y": (
        rf"{_IS_NOT} (?:{_ARTICLE} {_FEW_WORDS}{_PAUSE}{_IT_IS}{_ARTICLE}\b"
        rf"|about {_PHRASE}{_PAUSE}{_IT_IS}about\b"
        rf"|{_WORD}{_PAUSE}{_IT_IS}{_WORD}{_END})"
    ),
    "didn't just X; she Y": rf"{_DOES_NOT} {_JUST} {_PHRASE}{_PAUSE}(?:it|they|he|she|we|you|I) \w",
    "Not X. Not Y. Just Z": (
        rf"{_SENTENCE_START}(not?) {_FEW_WORDS}[.,] \1 {_FEW_WORDS}(?:[.,] |{_DASH})(?:just|only|but)\b"
    ),
    "more than just X; it's Y": rf"\bmore than {_JUST} {_PHRASE}{_PAUSE}{_IT_IS}",
    "less about X, more about Y": rf"\bless (about|like|of an?) {_FEW_WORDS}(?:,? and|,) more \1\b",
}

STARTER_PATTERNS = {name: f"(?i){pattern}" for name, pattern in _PATTERNS.items()}
