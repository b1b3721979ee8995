"""The expected prompts are those of each family's model card."""

import pytest

from exl_antislop import AntislopError
from exl_antislop.client import Client
from exl_antislop.ocr.pages import Region
from exl_antislop.translate import load_glossary, translate_page
from tests.scripted import Answers, backend_of
from tests.server.harness import Server
from tests.translate.test_translator import BOX

TURNS = "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}<assistant>"
RIN = [{"src": "凛", "dst": "Rin", "info": "female"}]


@pytest.fixture
def prompts_of(make_engine):
    def run(name, texts, pair="ja en", template=TURNS, reply="Fine.", **options):
        prompts = {}
        engine = make_engine(Answers(lambda prompt: prompts.setdefault(prompt, reply)))
        backend_of(engine).model_name, backend_of(engine).tokenizer.chat_template = name, template
        run.results = list(translate_page(engine, [Region(text, BOX) for text in texts], *pair.split(), **options))
        return list(prompts)

    return run


@pytest.mark.parametrize(
    ("name", "pair", "options", "ending"),
    [
        ("sakura-7b-qwen2.5-v1.0-iq4xs.gguf", "ja zh", {}, "代词。<user>将下面的日文文本翻译成中文：凛だ<assistant>"),
        (
            "SakuraLLM/Sakura-14B-Qwen2.5-v1.0",
            "ja zh-CN",
            {"glossary": RIN},
            "<user>根据以下术语表（可以为空）：\n凛->Rin #female\n"
            "将下面的日文文本根据对应关系和备注翻译成中文：凛だ<assistant>",
        ),
        (
            "SakuraLLM/Sakura-GalTransl-7B-v3",
            "ja zh",
            {"glossary": RIN, "context": [("はい", "是的")]},
            "换行。<user>历史翻译：是的\n\n参考以下术语表（可为空，格式为src->dst #备注）：\n凛->Rin #female\n"
            "根据以上术语表的对应关系和备注，结合历史剧情和上下文，将下面的文本从日文翻译成简体中文：\n凛だ<assistant>",
        ),
        (
            "tencent/HY-MT1.5-7B",
            "ja en",
            {},
            "<user>Translate the following segment into English, without additional explanation.\n\n凛だ<assistant>",
        ),
        (
            "tencent/HY-MT1.5-7B",
            "ja en",
            {"glossary": RIN},
            "<user>参考下面的翻译：\n凛 翻译成 Rin\n\n"
            "将以下文本翻译为英语，注意只需要输出翻译后的结果，不要额外解释：\n凛だ<assistant>",
        ),
        ("Hunyuan-MT-7B", "ja zh-TW", {}, "<user>把下面的文本翻译成繁体中文，不要额外解释。\n\n凛だ<assistant>"),
        ("LFM2-350M-ENJP-MT", "ja en-GB", {"glossary": RIN}, "<system>Translate to English.<user>Rinだ<assistant>"),
        ("my-model", "en ja", {"preset": "lfm2-enjp"}, "<system>Translate to Japanese.<user>凛だ<assistant>"),
        ("Sakura-SOLAR-Instruct", "ja en", {}, "Japanese: 凛だ\nEnglish:"),
    ],
)
def test_a_family_gets_its_own_prompt(prompts_of, name, pair, options, ending):
    assert prompts_of(name, ["凛だ"], pair, **options)[0].endswith(ending)


def test_translategemmas_template_gets_the_codes(prompts_of):
    template = "{% set p = messages[0].content[0] %}"
    template += "{{ p.type }} {{ p.source_lang_code }}>{{ p.target_lang_code }} {{ p.text }}"
    assert prompts_of("google/translategemma-4b-it", ["猫"], "Japanese en", template) == ["text ja>en 猫"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preset": "sakura"}, "translates only Japanese to Chinese"),
        ({"preset": "hy-mt", "examples": {"猫": "cat"}}, "no place for examples"),
        ({"preset": "hy-mt", "pair": "ja Elvish"}, "needs language codes"),
        ({"preset": "page", "think": True}, "think needs the chat preset"),
        ({"think": True}, "this model does not think"),
        ({"preset": "chat", "template": None}, "no chat template"),
    ],
)
def test_what_a_preset_cannot_do_is_refused(prompts_of, options, message):
    with pytest.raises(AntislopError, match=message):
        prompts_of("model", ["猫"], **options)


def test_chat_turns_extend_each_other(prompts_of):
    first, second = prompts_of("model", ["猫", "犬"], preset="chat", examples=[])
    assert second == first + "Fine.<user>Translate into English: 犬<assistant>"


def test_a_chats_instructions_and_examples_stay_cached_from_page_to_page(prompts_of):
    (one,), (other,) = (prompts_of("model", [text], preset="chat", context=[("鳥", "Bird")]) for text in "猫犬")
    shared = one[: one.index("猫")]
    assert other.startswith(shared) and "Where is the station?" in shared and "Bird" not in shared


@pytest.mark.parametrize(("think", "ending"), [(False, "<assistant><think></think>"), (True, "<assistant><think>")])
def test_a_thinking_model_is_told_whether_to_think(prompts_of, think, ending):
    template = TURNS + "<think>{% if not enable_thinking %}</think>{% endif %}"
    reply = "It is about a cat.\n" * 20 + "</think>A cat." if think else "A cat."
    first, second = prompts_of("model", ["猫", "猫だ"], template=template, reply=reply, think=think)
    assert first.endswith(ending) and "<assistant>A cat.<user>" in second
    assert [result.translation for result in prompts_of.results] == ["A cat.", "A cat."]


def test_a_model_that_thinks_unasked_and_without_end_is_made_to_answer(make_engine):
    engine = make_engine(Answers(lambda prompt: "A cat." if "</think>" in prompt else "Hm, a cat?\n" * 99))
    backend_of(engine).tokenizer.chat_template = TURNS + "<think>{# </think> #}"
    (result,) = translate_page(engine, [Region("猫", BOX)], "ja", "en")
    assert (result.translation, result.status) == ("A cat.", "ok")


def test_a_glossarys_notes_reach_the_model_through_a_server(make_engine, tmp_path):
    (tmp_path / "terms.txt").write_text("凛->Rin #female", "utf-8")
    policy = Answers(lambda prompt: " She is Rin." if "凛 = Rin (female)" in prompt else " He is Rin.")
    with Server(make_engine(policy)) as server, Client(server.ws) as client:
        (result,) = client.translate([Region("凛だ", BOX)], "ja", "en", glossary=load_glossary(tmp_path / "terms.txt"))
    assert result.translation == "She is Rin."
