"""A backend whose logits a test dictates. It keeps a cache of its own, so a missed rewind changes its answers."""

import hashlib
import threading
import time

import numpy as np

from exl_antislop import Engine, Held, Released, Rewound
from exl_antislop.backends.base import Backend, CacheShape
from exl_antislop.engine.speculative.factory import DraftOptions
from exl_antislop.logits import HostLogits
from exl_antislop.tokenizers.base import Tokenizer

CONTROLS = [b"<s>", b"EOS", b"<end>", b"EOS2"]
BOS, EOS, END, EOS2 = range(4)
FIRST_BYTE, FIRST_WORD = 4, 260


class ScriptedTokenizer(Tokenizer):
    """Text is encoded a byte a token. The policy's own words come after those."""

    bos_id, adds_bos = BOS, True
    eos_ids, control_ids = frozenset({EOS, EOS2}), frozenset(range(4))
    chat_template = (
        "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
        "{% if add_generation_prompt %}assistant:{% endif %}"
    )
    template_variables = {"bos_token": "<s>"}

    def __init__(self, words):
        self.pieces = [*CONTROLS, *(bytes([byte]) for byte in range(256)), *words]
        self.size = len(self.pieces)

    def piece(self, token):
        return self.pieces[token]

    def _encode(self, text):
        parts = text.split("<s>")
        return [t for part in parts for t in (BOS, *(FIRST_BYTE + byte for byte in part.encode()))][1:]


class Policy:
    words = ()

    def scores(self, tokens):
        """Logits by token, for the next token after `tokens`. All others are impossible."""
        raise NotImplementedError

    def id(self, word):
        word = word.encode() if isinstance(word, str) else word
        return CONTROLS.index(word) if word in CONTROLS else FIRST_WORD + self.words.index(word)

    @staticmethod
    def split(tokens):
        """The prompt's text, and the tokens generated after it."""
        end = max(index for index, token in enumerate(tokens) if token == BOS or FIRST_BYTE <= token < FIRST_WORD) + 1
        prompt = bytes(token - FIRST_BYTE for token in tokens[:end] if FIRST_BYTE <= token < FIRST_WORD)
        return prompt.decode(errors="replace"), tokens[end:]


def pieces_of(path):
    """`a·b` is two tokens, and `0xE7B5` is raw bytes."""
    return [bytes.fromhex(part[2:]) if part.startswith("0x") else part.encode() for part in path.split("·")]


class Wants(Policy):
    """Follows the first of `paths` that it can, each `gap` nats likelier than the next, and ends with EOS."""

    def __init__(self, *paths, gap=50.0):
        paths = [pieces_of(path) for path in paths]
        self.words = sorted({piece for path in paths for piece in path} - set(CONTROLS))
        self.paths, self.gap = [[*map(self.id, path), EOS] for path in paths], gap

    def scores(self, tokens):
        _, said = self.split(tokens)
        scores = {}
        for rank, path in enumerate(self.paths):
            if path[: len(said)] == said and len(path) > len(said):
                scores.setdefault(path[len(said)], -self.gap * rank)
        return scores or {EOS: 0.0}


class Babbles(Policy):
    """Fixed pseudo-random logits for each context of the last `memory` tokens."""

    def __init__(self, words, spread=2.0, memory=1000, eos=-np.inf):
        words = [word.encode() if isinstance(word, str) else word for word in words]
        self.words = [word for word in dict.fromkeys(words) if word not in CONTROLS]
        self.ids, self.spread, self.memory, self.eos = sorted(set(map(self.id, words))), spread, memory, eos

    def scores(self, tokens):
        digest = hashlib.shake_128(str(tokens[-self.memory :]).encode()).digest(len(self.ids))
        return {EOS: self.eos} | {t: self.spread * byte / 128 for t, byte in zip(self.ids, digest, strict=True)}


class Answers(Policy):
    """Writes `answer(prompt)` a byte at a time, and then EOS."""

    words = tuple(bytes([byte]) for byte in range(256))

    def __init__(self, answer):
        self.answer = answer

    def scores(self, tokens):
        prompt, said = self.split(tokens)
        reply = self.answer(prompt).encode()
        if said != [FIRST_WORD + byte for byte in reply[: len(said)]] or len(said) == len(reply):
            return {EOS: 0.0, self.id(" "): -50.0}
        return {FIRST_WORD + reply[len(said)]: 0.0, EOS: -50.0}


class ScriptedBackend(Backend):
    name = "scripted"

    def __init__(self, policy, max_seq_len=2048, chunk_size=256, slots=1, spare=0, pause=0.0):
        shape = CacheShape(max_seq_len, chunk_size, slots, spare)
        super().__init__("scripted-model", ScriptedTokenizer(policy.words), shape)
        self.policy, self.pause = policy, pause
        self.caches = [[] for _ in self.slots]
        self.before_pass = lambda feeds: None
        self.unloaded = False

    def unload(self):
        self.unloaded = True

    def _forward(self, feeds):
        self.before_pass(feeds)
        if self.pause:
            time.sleep(self.pause)
        rows = []
        for slot, tokens, scored in feeds:
            cache = self.caches[slot.index]
            cache += tokens
            assert len(cache) <= self.shape.max_seq_len
            for end in range(len(cache) - scored + 1, len(cache) + 1):
                row = np.full(self.tokenizer.size, -np.inf, np.float32)
                scores = self.policy.scores(cache[:end])
                row[list(scores)] = list(scores.values())
                rows.append(HostLogits(row))
        return rows

    def _truncate(self, slot):
        del self.caches[slot.index][len(slot.tokens) :]

    def _copy(self, source, target, length):
        self.caches[target.index] += self.caches[source.index][:length]


class CheckpointBackend(ScriptedBackend):
    """Like a recurrent model, it can go back only to a checkpoint, of which it has one every 7 tokens."""

    def rewind_point(self, slot, length):
        return length if length == len(slot.tokens) else length - length % 7

    def _truncate(self, slot):
        assert len(slot.tokens) % 7 == 0
        super()._truncate(slot)

    def _copy(self, source, target, length):
        assert length % 7 == 0 or length == len(source.tokens)
        super()._copy(source, target, length)


def engine_on(backend, draft=0, draft_backend=None):
    return Engine(lambda: backend, DraftOptions(draft, draft_backend and (lambda: draft_backend)))


def endless(**options):
    """A policy and a backend's options, with which a request outlasts a test's time limit unless it is ended."""
    return Babbles(["a", " ", "b"], memory=3), {"pause": 0.005, "max_seq_len": 100_000, **options}


def gated(engine):
    """Hold every forward pass until the event that this returns is set."""
    gate = threading.Event()
    backend_of(engine).before_pass = lambda feeds: gate.wait(60)
    return gate


def backend_of(engine):
    return engine._backend


class Run:
    """A request's events, sorted by kind. It checks that the released pieces make up the final text."""

    def __init__(self, engine, prompt="> ", **settings):
        *self.events, self.done = engine.stream(prompt, **settings)
        self.text, self.usage, self.reason = self.done.text, self.done.usage, self.done.finish_reason
        self.released, self.held, self.rewound = (
            [event.text for event in self.events if isinstance(event, kind)] for kind in (Released, Held, Rewound)
        )
        self.matches = [event.match for event in self.events if isinstance(event, Rewound)]
        assert "".join(self.released) == self.text


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)
