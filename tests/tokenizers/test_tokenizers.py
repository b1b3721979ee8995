import io
import json
import subprocess
import sys

import pytest
import sentencepiece
import tokenizers
import transformers

from benchmarks.models import english_text, make_small_model
from exl_antislop.errors import InvalidRequest, LoadError
from exl_antislop.tokenizers.huggingface import HuggingFaceTokenizer
from exl_antislop.tokenizers.loading import load_tokenizer


def write_sentencepiece(folder):
    """Leave `folder` with tokenizer.model as its only tokenizer."""
    for path in folder.glob("tokenizer*"):
        path.unlink()
    model = io.BytesIO()
    sentences = iter(english_text()[:50_000].splitlines())
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=sentences,
        model_writer=model,
        vocab_size=990,
        model_type="bpe",
        byte_fallback=True,
        minloglevel=2,
    )
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    return folder


def test_sentencepiece_keeps_leading_spaces_bytes_and_one_bos(tmp_path):
    config = {
        "added_tokens_decoder": {"990": {"content": "<|im_end|>", "special": True}},
        "chat_template": "<|im_end|>",
    }
    write_sentencepiece(tmp_path).joinpath("tokenizer_config.json").write_text(json.dumps(config))
    tokenizer = load_tokenizer(tmp_path, 1000)
    assert tokenizer.decode(tokenizer.encode("red fox 龍")) == " red fox 龍"
    theirs = sentencepiece.SentencePieceProcessor(model_file=str(tmp_path / "tokenizer.model"))
    assert tokenizer.encode("<s>a fox<|im_end|>", add_bos=True) == [1, *theirs.encode("a fox"), 990]
    assert (tokenizer.eos_ids, tokenizer.size) == ({2, 990}, 991)
    assert theirs.decode([*theirs.encode("a"), *tokenizer.spell(b'x\\"')]) == 'ax\\"'


def test_a_converted_sentencepiece_tokenizer_keeps_leading_spaces():
    vocabulary = {"<s>": 0, "▁red": 1, "▁fox": 2, "<0xE9>": 3, "é": 4}
    inner = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], byte_fallback=True))
    inner.decoder = tokenizers.decoders.Metaspace()
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=inner, bos_token="<s>")
    assert HuggingFaceTokenizer.from_transformers(wrapped, 9, []).pieces == [
        b"<s>",
        b" red",
        b" fox",
        b"\xe9",
        "é".encode(),
    ]


def test_the_real_tokenizer_agrees_with_transformers(model_folder):
    ours, theirs = load_tokenizer(model_folder, 10**6), transformers.AutoTokenizer.from_pretrained(model_folder)
    messages = [{"role": "user", "content": "Héllo 龍"}]
    assert ours.render_chat(messages) == theirs.apply_chat_template(
        messages, tokenize=False, add_generation_prompt=True
    )
    for token in range(0, ours.size, 7):
        assert ours.decode([token]) == theirs.decode([token], clean_up_tokenization_spaces=False)


@pytest.mark.parametrize("file", ["config.json", "generation_config.json"])
def test_every_listed_eos_ends_the_output(tmp_path, file):
    write_sentencepiece(tmp_path).joinpath(file).write_text('{"eos_token_id": [5, 6]}')
    assert load_tokenizer(tmp_path, 1000).eos_ids == {2, 5, 6}


@pytest.mark.parametrize(
    ("config", "text"),
    [
        ({}, " Hi<|im_start|> user"),
        ({"legacy": False}, " Hi<|im_start|>user"),
        ({"add_prefix_space": False}, "Hi<|im_start|>user"),
    ],
)
def test_sentencepiece_puts_a_space_only_where_the_config_wants_one(tmp_path, config, text):
    config = config | {"added_tokens_decoder": {"990": {"content": "<|im_start|>"}}}
    write_sentencepiece(tmp_path).joinpath("tokenizer_config.json").write_text(json.dumps(config))
    tokenizer = load_tokenizer(tmp_path, 1000)
    assert tokenizer.decode(tokenizer.encode("Hi<|im_start|>user")) == text
    assert tokenizer.decode(tokenizer.encode("<|im_start|> user")) == "<|im_start|> user"


@pytest.mark.parametrize("label", ["LlamaTokenizerFast", "GemmaTokenizer", "Qwen2Tokenizer"])
def test_tokenizer_json_decides_whatever_class_the_config_names(tmp_path, label):
    config = make_small_model(tmp_path) / "tokenizer_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"tokenizer_class": label}))
    text = "The ferry leaves at 10:15, cafe\u0301"
    tokens = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json")).encode(text).ids
    tokenizer = load_tokenizer(tmp_path, 1000)
    assert (tokenizer.encode(text), tokenizer.decode(tokens)) == (tokens, text)


def write_tokenizer(folder, **files):
    """A tokenizer.json of five words, and JSON files by name."""
    vocabulary = {"<s>": 0, "</s>": 1, "a": 2, "b": 3, "?": 4}
    inner = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="?"))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    inner.save(str(folder / "tokenizer.json"))
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


def test_a_chat_is_tokenised_without_transformers_or_torch(model_folder):
    program = (
        "import pathlib, sys; from exl_antislop.tokenizers.loading import load_tokenizer;"
        "ours = load_tokenizer(pathlib.Path(sys.argv[1]), 49152);"
        "ours.encode(ours.render_chat([{'role': 'user', 'content': 'Hi'}]));"
        "print({'torch', 'transformers'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, model_folder], text=True) == "set()\n"


@pytest.mark.parametrize(
    "files",
    [
        {"tokenizer_config": {"bos_token": "<s>", "eos_token": {"__type": "AddedToken", "content": "</s>"}}},
        {"tokenizer_config": {"additional_special_tokens": ["<x>"], "pad_token": "<pad>"}},
        {"tokenizer_config": {}, "special_tokens_map": {"bos_token": "<s>"}, "added_tokens": {"<y>": 5, "<x>": 6}},
        {"tokenizer_config": {"added_tokens_decoder": {"5": {"content": "<x>", "special": True, "lstrip": True}}}},
        {"tokenizer_config": {"extra_special_tokens": {"image_token": "<x>"}}},
    ],
)
def test_special_tokens_are_those_that_transformers_reads(tmp_path, files):
    theirs = transformers.PreTrainedTokenizerFast.from_pretrained(write_tokenizer(tmp_path, **files))
    ours, text = load_tokenizer(tmp_path, 99), "<s>a <x>b<y> <pad></s>"
    assert ours.encode(text) == theirs.encode(text, add_special_tokens=False)
    assert ours.control_ids == {token for token, entry in theirs.added_tokens_decoder.items() if entry.special}
    assert (ours.bos_id, ours.size, ours.template_variables) == (
        theirs.bos_token_id,
        len(theirs),
        theirs.special_tokens_map,
    )


def test_the_models_config_names_the_tokens_that_the_tokenizers_leaves_out(tmp_path):
    folder = write_tokenizer(tmp_path, config={"bos_token_id": 0}, tokenizer_config={"add_bos_token": True})
    assert load_tokenizer(folder, 99).encode("a", add_bos=True) == [0, 2]


def test_a_folder_with_its_own_code_and_a_processors_template_needs_neither_run(tmp_path):
    config = {"auto_map": {"AutoTokenizer": ["tokenization_x.XTokenizer", None]}, "tokenizer_class": "XTokenizer"}
    template = {"chat_template": "b {{ messages[0].content }}"}
    ours = load_tokenizer(write_tokenizer(tmp_path, tokenizer_config=config, chat_template=template), 99)
    assert ours.encode(ours.render_chat([{"role": "user", "content": "a"}])) == [3, 2]


def test_a_second_template_is_for_chats_with_tools(tmp_path):
    templates = [{"name": name, "template": name + " {{ messages[0].content }}"} for name in ("default", "tool_use")]
    ours = load_tokenizer(write_tokenizer(tmp_path, tokenizer_config={"chat_template": templates}), 99)
    chat = [{"role": "user", "content": "Hi"}]
    assert ours.render_chat(chat) == "default Hi" and ours.render_chat(chat, {"tools": [{}]}).startswith("tool_use")


def test_a_damaged_tokenizer_is_a_load_error(tmp_path):
    (tmp_path / "tokenizer.json").write_text('{"model": ')
    with pytest.raises(LoadError, match="cannot be read"):
        load_tokenizer(tmp_path, 99)


@pytest.mark.parametrize(
    "template", ["{{ messages.__class__.__mro__ }}", "{{ messages.pop() }}", "{{ namespace(__html__=1) }}"]
)
def test_a_template_stays_in_its_sandbox(tmp_path, template):
    ours = load_tokenizer(write_tokenizer(tmp_path, tokenizer_config={"chat_template": template}), 99)
    with pytest.raises(InvalidRequest, match="refuses"):
        ours.render_chat([{"role": "user", "content": "Hi"}])
