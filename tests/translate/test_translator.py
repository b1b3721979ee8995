import copy
import random

import pytest

from exl_antislop import AntislopError
from exl_antislop.ocr.pages import rectangle
from exl_antislop.translate import Region, translate_page
from tests.scripted import Answers, Babbles, Wants, backend_of

BOX = rectangle(7001, 7002, 7003, 7004)


class Translates(Answers):
    """Answers from a table, by the last source in the prompt, and keeps the prompts."""

    def __init__(self, table):
        self.prompts = {}
        super().__init__(lambda prompt: self.reply(table, prompt))

    def reply(self, table, prompt):
        self.prompts[prompt] = None
        return table.get(prompt.rpartition("Japanese: ")[2].partition("\n")[0], " Fine.") + "\nJapanese: more"


def translate(engine, texts, **options):
    return list(translate_page(engine, [{"text": text, "polygon": BOX} for text in texts], "ja", "en", **options))


def test_n_regions_in_and_n_out_whatever_the_model_says(make_engine):
    noise = [
        "\n",
        " ",
        "a",
        "猫",
        "[[1, 2], [3, 4]]",
        "::END TEXT",
        "Japanese:",
        "<end>",
        b"\xe9",
        "I cannot translate",
    ]
    statuses = set()
    for seed in range(60):
        rng = random.Random(seed)
        engine = make_engine(
            Babbles(rng.sample(noise, rng.randint(1, 6)), memory=9, eos=rng.choice([-9, 3])),
            max_seq_len=rng.choice([160, 2048]),
        )
        texts = [
            "".join(rng.choices(["猫", "a", "\n", "。", "1", "{page}", "<s>", "\ud800"], k=rng.randint(0, 4)))
            for _ in range(rng.randint(0, 6))
        ]
        regions = [Region(text, [[rng.uniform(-9, 99), rng.randint(0, 99)] for _ in range(4)]) for text in texts]
        given = copy.deepcopy(regions)
        lines = list(translate_page(engine, regions, "ja", "en"))
        assert [(line.source, line.polygon) for line in lines] == [(region.text, region.polygon) for region in given]
        assert all(line.translation or not line.source for line in lines)
        blocks = list(translate_page(engine, regions, "ja", "en", unit="block"))
        assert sorted(polygon for block in blocks for polygon in block.polygons) == sorted(r.polygon for r in given)
        statuses |= {line.status for line in lines}
    assert statuses >= {"ok", "skipped", "empty", "echo", "refused", "truncated", "language", "length", "repeated"}


@pytest.mark.parametrize(
    ("source", "answer", "translation", "status"),
    [
        ("猫", " A cat", "A cat", "ok"),
        ("ドドドドド", " DO DO DO DO DO", "DO DO DO DO DO", "ok"),
        ("ごめん、手伝えないんだ", " I'm sorry, I can't help you.", "I'm sorry, I can't help you.", "ok"),
        ("猫", " ha" * 99, "ha ha ha ha ha ha ha", "truncated"),
        ("猫だ。", "", "猫だ。", "empty"),
        ("Ｏｋ！", " OK", "OK", "ok"),
        ("猫だ", " 猫だ!", "猫だ", "echo"),
        ("猫だ", " 猫です", "猫だ", "echo"),
        ("猫が好きだ", " I cannot translate this.", "猫が好きだ", "refused"),
        ("１２．５％ー…", " x", "１２．５％ー…", "skipped"),
    ],
)
def test_each_region_has_a_status_and_leaves_the_others_alone(make_engine, source, answer, translation, status):
    policy = Translates({source: answer})
    results = translate(make_engine(policy), ["前", source, "後"])
    assert [(result.translation, result.status) for result in results] == [
        ("Fine.", "ok"),
        (translation, status),
        ("Fine.", "ok"),
    ]
    assert (f"{source}\nEnglish:" in list(policy.prompts)[-1]) == (status == "ok")  # a bad answer teaches nothing


@pytest.mark.parametrize("ending", ["EOS", "\n"])
def test_a_retry_can_save_a_region(make_engine, ending):
    assert translate(make_engine(Wants(ending, " Yes·\n")), ["はい"])[0].translation == "Yes"


@pytest.mark.parametrize(
    ("source", "options", "alone", "expected"),
    [
        ("ありがとう。", {}, " Thank you.", ("Thank you.", "ok")),
        ("お早う", {}, " Good morning.", ("Good morning.", "ok")),
        ("ありがとう。", {}, " ありがとう", ("ありがとう。", "echo")),
        ("おはようございます", {}, " Not asked.", ("Good morning!", "ok")),
        ("やあ", {"examples": [("おはよう", "Good morning!")]}, " Not asked.", ("Good morning!", "ok")),
    ],
)
def test_a_copy_of_a_built_in_example_is_asked_again_without_it(make_engine, source, options, alone, expected):
    policy = Answers(lambda prompt: (" Good morning!" if "Good morning!" in prompt else alone) + "\n")
    (result,) = translate(make_engine(policy), [source], **options)
    assert (result.translation, result.status) == expected


def test_the_cache_only_grows_and_sees_the_page_but_no_polygon(make_engine):
    policy = Translates({})
    engine = make_engine(policy)
    translate(engine, ["一", "二", "三"])
    first, second, third = policy.prompts
    assert "一\n二\n三" in first and second.startswith(first) and third.startswith(second) and "700" not in third
    assert backend_of(engine).evaluated_tokens < len(third.encode()) + 30


def test_a_page_longer_than_the_context_is_translated_whole(make_engine):
    texts = [f"行{chr(0x4E8C + number)}です" for number in range(80)] + ["長い文です。" * 40]
    policy = Answers(lambda prompt: " It is long." * prompt.rpartition("Japanese: ")[2].count("。") or " A line.")
    results = translate(make_engine(policy, max_seq_len=700), texts, context=[("昔", "Then")] * 500)
    assert {result.status for result in results} == {"ok"} and results[-1].translation.count("It is long.") == 40


def test_the_glossary_offers_the_terms_that_occur_and_flags_one_not_used(make_engine):
    policy = Translates({"ミカだ": " It's MIKA", "ミカンだ": " An orange"})
    glossary = {"ミカ": "Mika", "ミカン": "orange", "犬": "hound"}
    results = translate(make_engine(policy), ["ミカだ", "ミカンだ", "ミカ！"], glossary=glossary)
    assert [result.status for result in results] == ["ok", "ok", "glossary"]
    assert all("ミカ = Mika" in prompt and "hound" not in prompt for prompt in policy.prompts)


def test_a_base_model_with_the_users_template_examples_and_context(make_engine):
    prompts = []
    engine = make_engine(Answers(lambda prompt: prompts.append(prompt) or "Cat</t>junk"))
    backend_of(engine).tokenizer.chat_template = None
    options = {
        "template": "To {target_language} {x}\n\n{source} <t>{translation}</t>",
        "examples": {"犬": "Dog"},
        "context": [["鳥", "Bird"]],
    }
    (result,) = translate_page(engine, [Region("猫 {page}", BOX)], "ja", "Klingon", **options)
    assert (result.translation, prompts[0]) == ("Cat", "To Klingon {x}\n\n犬 <t>Dog</t>\n鳥 <t>Bird</t>\n猫 {page} <t>")


@pytest.mark.parametrize(
    ("options", "message"), [({"template": "{source}"}, "template: the last"), ({"stop": "x"}, "unknown field 'stop'")]
)
def test_bad_options_are_refused_before_any_work(make_engine, options, message):
    with pytest.raises(AntislopError, match=message):
        translate_page(make_engine(Translates({})), [], "ja", "en", **options)


def first_prompt(make_engine, source_language, target_language, **options):
    prompts = []
    engine = make_engine(Answers(lambda prompt: prompts.append(prompt) or " Cat\n"))
    backend_of(engine).tokenizer.chat_template = None
    list(translate_page(engine, [Region("猫", BOX)], source_language, target_language, **options))
    return prompts[0]


def test_the_default_prompt_byte_for_byte(make_engine):
    assert first_prompt(make_engine, "ja", "en", glossary={"猫": "Cat"}) == (
        "Translate this Japanese text into English, one line at a time.\n猫\n\nUse these translations:\n猫 = Cat\n\n"
        "Japanese: おはよう！\nEnglish: Good morning!\nJapanese: 駅はどこですか？\nEnglish: Where is the station?\n"
        "Japanese: 昨日、新しい本を買った。\nEnglish: I bought a new book yesterday.\n"
        "Japanese: 悪いけど今は手が離せねぇんだ\nEnglish: Sorry, but I've got my hands full right now.\n"
        "Japanese: ノックしろって何度言わせんだよっ\nEnglish: How many times do I have to tell you to knock?!\n"
        "Japanese: 猫\nEnglish:"
    )


@pytest.mark.parametrize(
    ("given", "name"),
    [
        *[(tag, "Traditional Chinese") for tag in ("zh-TW", "zh_hk", "zh-Hant-TW", "traditional chinese")],
        *[("zh-CN", "Chinese"), ("JP", "Japanese"), ("jpn", "Japanese"), ("pt-BR", "Portuguese (Brazil)")],
        *[("Chinese (Traditional)", "Traditional Chinese"), ("sr-Latn", "Serbian (Latin)"), ("ja-JP", "Japanese")],
        *[("bn", "Bengali"), ("tl", "Tagalog"), ("no", "Norwegian"), ("lv", "Latvian"), ("swedish", "Swedish")],
        *[(name, name) for name in ("Klingon", "Mon", "Old English", "English (formal)", "xx")],
    ],
)
def test_a_language_is_named_in_the_prompt(make_engine, given, name):
    assert f" text into {name}, one line" in first_prompt(make_engine, "ko", given)


def test_kept_translations_are_history_and_are_not_asked_for(make_engine):
    policy = Translates({"犬だ": " A dog."})
    results = translate(make_engine(policy), ["猫だ", "鳥だ", "犬だ"], keep=["My cat.", "", None])
    assert [result.translation for result in results] == ["My cat.", "", "A dog."]
    (prompt,) = policy.prompts
    assert prompt.endswith("Japanese: 猫だ\nEnglish: My cat.\nJapanese: 犬だ\nEnglish:")
    with pytest.raises(AntislopError, match="each of the 1 results, and has 2"):
        translate(make_engine(policy), ["猫だ"], keep=[None, None])
