"""The prompts that translation-only models were trained on, and the choice of a layout for a model.

Such a model works only with its makers' exact words, so those are given here as its model card has them.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import langcodes

from ...errors import InvalidRequest
from ..glossary.terms import Glossary, Term
from ..languages import language
from ..model_profile import ModelProfile, Prompt
from ..task import Task
from .layouts import Chat, Frame, Layout, Question, one_turn
from .templates import DEFAULT_TEMPLATE

_LINES_OF_HISTORY = 3


class _Trained(Layout):
    """A layout for a model that translates one request, and follows no instructions but its own."""

    sees_the_page = False
    directions: tuple[tuple[str, str], ...] | None = None  # None is any two languages that have codes


class _Sakura(_Trained):
    sampling = {"temperature": 0.1, "top_p": 0.3}
    directions = (("ja", "zh"),)
    _SYSTEM = (
        "你是一个轻小说翻译模型，可以流畅通顺地以日本轻小说的风格将日文翻译成简体中文，"
        "并联系上下文正确使用人称代词，不擅自添加原文中没有的代词。"
    )

    def prompt(self, question: Question) -> Prompt:
        request = f"将下面的日文文本翻译成中文：{question.line}"
        if question.terms:
            request = (
                f"根据以下术语表（可以为空）：\n{_arrows(question.terms)}\n"
                f"将下面的日文文本根据对应关系和备注翻译成中文：{question.line}"
            )
        return self.model.render_chat(one_turn(request, self._SYSTEM))


class _GalTransl(_Trained):
    sampling = {"temperature": 0.3, "top_p": 0.8, "frequency_penalty": 0.1}
    directions = (("ja", "zh"),)
    _SYSTEM = (
        "你是一个视觉小说翻译模型，可以通顺地使用给定的术语表以指定的风格将日文翻译成简体中文，"
        "并联系上下文正确使用人称代词，注意不要混淆使役态和被动态的主语和宾语，"
        "不要擅自添加原文中没有的特殊符号，也不要擅自增加或减少换行。"
    )

    def prompt(self, question: Question) -> Prompt:
        previous = "\n".join(pair.target for pair in question.earlier[-_LINES_OF_HISTORY:])
        history = f"历史翻译：{previous}\n" if previous else ""
        request = (
            f"{history}\n参考以下术语表（可为空，格式为src->dst #备注）：\n{_arrows(question.terms)}\n"
            f"根据以上术语表的对应关系和备注，结合历史剧情和上下文，将下面的文本从日文翻译成简体中文：\n{question.line}"
        )
        return self.model.render_chat(one_turn(request, self._SYSTEM))


class _HunyuanMt(_Trained):
    sampling = {"temperature": 0.7, "top_p": 0.6, "top_k": 20, "repetition_penalty": 1.05}

    def prompt(self, question: Question) -> Prompt:
        return self.model.render_chat(one_turn(self._request(question)))

    def _request(self, question: Question) -> str:
        line = _with_targets(question)
        if self._involves_chinese():
            return f"把下面的文本翻译成{self._chinese_name()}，不要额外解释。\n\n{line}"
        return f"Translate the following segment into {self.target.name}, without additional explanation.\n\n{line}"

    def _involves_chinese(self) -> bool:
        return "zh" in (self.source.primary, self.target.primary)

    def _chinese_name(self) -> str:
        return langcodes.get(self.target.code or "").display_name("zh").replace("中文（繁体）", "繁体中文")


class _HyMt(_HunyuanMt):
    """Version 1.5, which also takes terms."""

    def _request(self, question: Question) -> str:
        instruction = f"将以下文本翻译为{self._chinese_name()}，注意只需要输出翻译后的结果，不要额外解释："
        if question.terms:
            terms = "\n".join(f"{term.source} 翻译成 {term.target}" for term in question.terms)
            return f"参考下面的翻译：\n{terms}\n\n{instruction}\n{question.line}"
        if self._involves_chinese():
            return f"{instruction}\n\n{question.line}"
        return super()._request(question)


class _Lfm2EnJp(_Trained):
    sampling = {"temperature": 0.5, "min_p": 0.1, "repetition_penalty": 1.05}
    directions = (("ja", "en"), ("en", "ja"))

    def prompt(self, question: Question) -> Prompt:
        system = f"Translate to {language(self.target.primary).name}."
        return self.model.render_chat(one_turn(_with_targets(question), system))


class _TranslateGemma(_Trained):
    def prompt(self, question: Question) -> Prompt:
        """Its chat template writes the instruction, from the codes."""
        part = {
            "type": "text",
            "source_lang_code": self.source.code,
            "target_lang_code": self.target.code,
            "text": _with_targets(question),
        }
        return self.model.render_chat([{"role": "user", "content": [part]}])


def _with_targets(question: Question) -> str:
    return Glossary(question.terms).with_targets(question.line) if question.terms else question.line


def _arrows(terms: Sequence[Term]) -> str:
    return "\n".join(term.as_line() for term in terms)


class _Family(NamedTuple):
    layout: type[_Trained]
    name_pattern: str


# GalTransl's models have "Sakura" in their names too. A bare "sakura" is also the name of many a chat model.
_FAMILIES = {
    "galtransl": _Family(_GalTransl, r"galtransl"),
    "sakura": _Family(_Sakura, r"sakurallm|sakura.\d+(\.\d+)?b.(qwen|lnovel)"),
    "hy-mt": _Family(_HyMt, r"\bhy.?mt"),
    "hunyuan-mt": _Family(_HunyuanMt, r"hunyuan.?mt"),
    "lfm2-enjp": _Family(_Lfm2EnJp, r"lfm2.*enjp"),
    "translategemma": _Family(_TranslateGemma, r"translate.?gemma"),
}


def layout_for(task: Task, model: ModelProfile) -> Layout:
    """The layout that the task asks for, or else the one that suits the model."""
    source, target = language(task.source_language), language(task.target_language)
    preset = _automatic(task, model) if task.preset == "auto" else task.preset
    if task.think and preset != "chat":
        raise InvalidRequest(f"think needs the chat preset, and this is {preset}")
    if task.think and not (model.can_think or model.takes_messages):
        raise InvalidRequest("think is set, but by its chat template this model does not think")
    if preset == "page":
        return Frame(task.template or DEFAULT_TEMPLATE, source, target, model)
    if preset == "chat":
        return Chat(source, target, model)
    trained = _FAMILIES[preset].layout
    if task.examples:
        raise InvalidRequest(f"the {preset} preset has no place for examples; leave them out, or use the chat preset")
    if source.code is None or target.code is None:
        raise InvalidRequest(f"the {preset} preset needs language codes, such as ja; got {source.name}, {target.name}")
    if trained.directions and (source.code, target.code) not in trained.directions:
        known = " and ".join(f"{language(start).name} to {language(end).name}" for start, end in trained.directions)
        raise InvalidRequest(f"the {preset} preset translates only {known}; the chat preset takes any languages")
    return trained(source, target, model)


def _automatic(task: Task, model: ModelProfile) -> str:
    if task.template:
        return "page"
    for preset, family in _FAMILIES.items():
        if re.search(family.name_pattern, model.name, re.IGNORECASE):
            return preset
    return "chat" if task.think or model.can_think or model.takes_messages else "page"
