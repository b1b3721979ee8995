import io
import json

import pytest
import sentencepiece
import tokenizers
import transformers

from benchmarks.models import english_text, make_small_model
from exl_antislop.tokenizers.folder import load_tokenizer
from exl_antislop.tokenizers.huggingface import HuggingFaceTokenizer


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
    assert HuggingFaceTokenizer(wrapped, 9, []).pieces == [b"<s>", b" red", b" fox", b"\xe9", "é".encode()]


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
