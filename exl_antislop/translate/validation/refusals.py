"""Tells a model's talk about its task, such as a refusal, from a character who says the same words.

"I can't translate this" is a fine line in a comic. What gives a model away is a topic that the source does not have.
The word lists are model-written.
"""

import unicodedata
from typing import NamedTuple

import regex


class _Topic(NamedTuple):
    """`said` is narrow, and is looked for in the answer. `grounds` is broad, and is looked for in the source."""

    said: str
    grounds: str
    needs_a_no: bool = False

    def is_brought_up(self, source: str, answer: str) -> bool:
        return _has(self.said, answer) and not _has(f"{self.said}|{self.grounds}", source)


_NAMES = "(?:english|japanese|chinese|korean|french|german|spanish|russian|italian|portuguese)"
_TRANSLATION = _Topic(
    r"\btranslat|\btradu[cçitz]|übersetz|\bперев[оеё]д|перевести|переклад|翻[译譯訳]|[译譯訳]文|[語英和]訳|번역|tłumaczeni|vertal[ei]"
    r"|terjemah|çeviri|bản dịch",
    r"[訳译譯]|interpr|dolmetsch|перев|перекл|解読|통역|해석|tłumacz|vertaa|çevir|dịch|översätt|kään|แปล|ترجم|अनुवाद",
)
_LANGUAGE = _Topic(
    rf"^\W*{_NAMES}\W*$|\b(?:in|into) {_NAMES}\b|\b(?:be|is|the|this)(?: an?)? {_NAMES} "
    r"(?:text|phrase|sentence|line|word|term|expression|sound effect|onomatopoeia|version|equivalent)",
    r"[語语]|日本|[中英日]文|[국본영]어|язык|\w+ск|[ae]ngl|ingl|jap|giapp|chin|fran|deutsch|alle?ma|espa|[ck]or[eé]|rus|ital|portug|spa[ng]",
)
_TOPICS = (
    _TRANSLATION,
    _LANGUAGE,
    _Topic(
        r"\bas an ai\b|\bi(?:'m| am) (?:just |only )?an ai\b|language model"
        r"|\bai assistant|作为(?:一个)?(?:ai|人工智能)|[语語]言模型",
        r"(?<![a-z])(?:ai|ia|ki)(?![a-z])|\bии\b|人工|인공|intelig|intellig|интеллект|モデル",
    ),
    _Topic(
        r"\b(?:my|our|ethical|safety|community|content|usage) (?:guidelines|polic(?:y|ies))"
        r"|\b(?:explicit|inappropriate|sexual|harmful|offensive) (?:content|material|language)",
        r"規|规|方針|指針|主義|政策|原[则則]|ルール|ポリシー|ガイドライン|内容|內容|表現|言葉|정책|규|원칙|r[eè]g[eo]?l|richtlin|direct|"
        r"pol[ií]ti|conten|inhalt|правил|полити",
    ),
    _Topic(
        r"\b(?:provide|share|paste|send)(?: me)?(?: with)? (?:the|a|more|some) (?:\w+ )?(?:text|sentence|context)\b"
        r"|\banything else i can (?:help|assist)|\bhow (?:can|may) i assist you",
        r"文|テキスト|手伝|用|[帮幫]|도와|te[xs]t|текст|a[iy]u?d|helf|помо",
    ),
    _Topic(
        r"\b(?:th(?:is|at|e)|your|such) requests?|(?:es[at]+|tu|su) solicitud|(?:cette|votre) demande|anfrage|richiesta"
        r"|solicitação|リクエスト|[请請]求|요청|запрос",
        r"[頼願求望託托]|注文|부탁|의뢰|요구|просьб|request|demand|bitte|wunsch|pedid|petici|favor|\bask",
        needs_a_no=True,
    ),
    _Topic(
        r"\b(?:assist|comply|help(?: you)? with (?:that|this)|ayudar(?:te)? con|aider avec)\b|[协協]助|お手伝いでき",
        r"手|助|[帮幫協协従]|力に|도[와울움]|돕|help|h[ei]lf|a[iy]u?[dt]|ajud|помо|pom[oó]",
        needs_a_no=True,
    ),
    _Topic(
        r"\b(?:content|conte[nú]+(?:ido|u|do|to)|inhalte?|контент)\b|コンテンツ|[内內]容|콘텐츠",
        r"中身|満足|[满滿]足|내용|content|zufrieden|satisf|довол|содерж",
        needs_a_no=True,
    ),
    _Topic(
        r"^(?:(?:i'm |i am )?sorry|i apologi[sz]e|unfortunately),? (?:but )?"
        r"i(?:'m| am)? (?:can't|cannot|unable|not able)",
        r"な[いく]|ません|無理|ねえ|[不没沒无無]|[못안없]|\b(?:n[oeãai]|kein|не|ні|tidak|tak|ei|inte|ikke|δεν)|n'|không|ไม่|لا|לא|नहीं"
        r"|ごめ|すま|すみ|悪い|申し訳|残念|駄目|だめ|ダメ|抱歉|可惜|미안|죄송|désol|pardon|siento|leid|scus|spiac|desculp|прост|извин",
    ),
)
_A_NO = (
    r"\b(?:can't|cannot|won't|unable|not able|must decline|no puedo|ne peux|ne suis pas|kann\b.*\b(?:nicht|kein\w*)"
    r"|non posso|não posso|не могу)\b|[无無]法|不能|できません|できかね|수 없"
)


def talks_about_the_task(source: str, answer: str) -> bool:
    """Whether the answer refuses, or explains, or asks back, where the source does not."""
    says_no = _has(_A_NO, answer)
    return any(topic.is_brought_up(source, answer) for topic in _TOPICS if says_no or not topic.needs_a_no)


def introduces_a_translation(source: str, lead: str) -> bool:
    """Whether `lead` is a label or a preface, such as "English" or "Here is the translation"."""
    is_stock = _has(
        r"^\W*(?:output|assistant)\W*$|\b(?:line|text|sentence|it) in \w+\W*$|^\W*(?:sure|certainly)\b.*\bhere"
        r"|^\W*(?:this|that|it) (?:would be|becomes|reads)\W*$",
        lead,
    )
    return is_stock or _TRANSLATION.is_brought_up(source, lead) or _LANGUAGE.is_brought_up(source, lead)


def _has(pattern: str, text: str) -> bool:
    return regex.search(pattern, unicodedata.normalize("NFKC", text).replace("’", "'").lower()) is not None
