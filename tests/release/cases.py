"""Requests that several suites send."""

PROMPT = "the old cat"
MESSAGES = [{"role": "system", "content": "a bird"}, {"role": "user", "content": "the sea"}]
SEEDED = {"prompt": PROMPT, "max_tokens": 24, "seed": 7}
# Greedily, the model writes " quiet to, ran sang quiet to, ran sang quiet tapestry", so this has every kind of event.
REWINDING = {"prompt": PROMPT, "max_tokens": 8, "temperature": 0, "slop_phrases": [["ran sang", 0]]}
SCHEMA = {
    "type": "object",
    "properties": {"pet": {"enum": ["cat", "dog"]}, "old": {"type": "boolean"}},
    "required": ["pet", "old"],
    "additionalProperties": False,
}
GRAMMAR = 'root ::= (" cat" | " dog" | " bird"){5} "."'

REGIONS = [
    {"text": "猫がいる", "polygon": [[0, 0], [80, 0], [80, 20], [0, 20]]},
    {"text": "犬が走った", "polygon": [[0, 22], [100, 22], [100, 42], [0, 42]]},
    {"text": "…", "polygon": [[300, 300], [320, 300], [320, 320], [300, 320]]},
]
# The built-in prompt and examples may improve, so recorded translations bring their own.
OWN_PROMPT = {"template": "{page}{glossary}\n\n{source} = {translation}", "examples": [["海", "the sea"]], "seed": 3}
