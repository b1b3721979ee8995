"""Embeddings, in Python and through the official openai package."""

import http.client
import json
import threading

import httpx
import numpy as np
import openai
import pytest
import torch
import transformers
from safetensors.torch import save_file

from exl_antislop import AntislopError, EmbeddingModel
from tests.scripted import FIRST_BYTE, Babbles, ScriptedBackend, Wants, engine_on, wait_until
from tests.server.harness import Server
from tests.server.test_openai import client_of

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "cat", "sat"]
TEXTS = ["a cat", "sat a cat sat a cat", "", "cat " * 10, "a"]


class WithStates(ScriptedBackend):
    """A token's state is its id and its position."""

    def _hidden_states(self, slot, tokens):
        start = len(self.caches[slot.index])
        self.caches[slot.index] += tokens
        return np.array([[token, position] for position, token in enumerate(tokens, start)], np.float32)


def unit(vector):
    return np.array(vector) / np.linalg.norm(vector)


def test_the_loaded_models_states_are_averaged_over_all_chunks_and_other_chats_stay_cached():
    with engine_on(WithStates(Wants("ok"), chunk_size=16, spare=1)) as engine:
        engine.generate("x" * 100)
        a = FIRST_BYTE + ord("a")
        expected = [unit([a * 99 / 100, 49.5]), unit([a / 2, 0.5])] * 2  # BOS, which is 0, comes first
        np.testing.assert_allclose(engine.embed(["a" * 99, "a"] * 2), expected, rtol=1e-6)
        assert engine.generate("x" * 100).usage.cached_tokens == 100


def test_a_backend_without_states_refuses_and_other_requests_go_on(make_engine):
    engine = make_engine(Babbles(["a"]), slots=2)
    running = engine.stream("x", max_tokens=500)
    next(running)
    with pytest.raises(AntislopError, match="--embedding-model"):
        engine.embed("a")
    assert list(running)[-1].text == "a" * 500


def test_the_route_pools_from_the_loaded_model_and_a_client_that_leaves_frees_the_queue():
    with engine_on(WithStates(Wants("ok"), max_seq_len=50)) as engine, Server(engine) as server:
        with client_of(server) as client:
            result = client.embeddings.create(model="any", input=["a", "bc"])
        np.testing.assert_array_equal([item.embedding for item in result.data], engine.embed(["a", "bc"]))
        assert (result.model, result.usage.prompt_tokens) == ("scripted-model", 5)

        gate = threading.Event()
        server.backend.before_pass = lambda feeds: gate.wait(20)
        url = f"{server.http}/v1/"
        with httpx.stream("POST", url + "completions", json={"prompt": "x", "stream": True}):
            wait_until(lambda: engine.status().running)
            leaving = http.client.HTTPConnection("127.0.0.1", server.port)
            leaving.request("POST", "/v1/embeddings", json.dumps({"input": ["a"] * 9}))
            wait_until(lambda: engine.status().waiting == 9)
            leaving.close()
            wait_until(lambda: engine.status().waiting == 0)
            gate.set()


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bert")
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    model = transformers.BertModel(
        transformers.BertConfig(vocab_size=len(WORDS), initializer_range=0.5, **sizes)
    ).eval()
    model.save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(WORDS))
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 12}')
    return folder, model


def with_modules(folder, **configs):
    """Lay the folder out as sentence-transformers does."""
    modules = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
    for kind, config in configs.items():
        (folder / kind).mkdir(exist_ok=True)
        (folder / kind / "config.json").write_text(json.dumps(config))
        modules.append({"path": kind, "type": f"sentence_transformers.models.{kind}"})
    (folder / "modules.json").write_text(json.dumps(modules))
    return folder


def states_alone(model, text):
    ids = [WORDS.index(word) for word in ("[CLS]", *text.split()[:10], "[SEP]")]
    return model(torch.tensor([ids])).last_hidden_state[0].detach()


@pytest.mark.parametrize(
    ("config", "pool"),
    [
        ({"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": False}, lambda states: states.mean(0)),
        ({"pooling_mode_max_tokens": True, "pooling_mode_cls_token": True}, lambda s: torch.cat([s[0], s.amax(0)])),
        ({"pooling_mode": "lasttoken"}, lambda states: states[-1]),
    ],
)
def test_an_embedding_models_vectors_are_those_of_each_text_alone(bert, config, pool):
    folder, model = bert
    vectors = EmbeddingModel.load(with_modules(folder, Pooling=config), device="cpu").embed(TEXTS)
    np.testing.assert_allclose(vectors, [pool(states_alone(model, text)) for text in TEXTS], atol=1e-5)


def test_a_dense_layer_and_the_route(bert, start):
    (folder, model), weight = bert, torch.linspace(-1, 1, 32).reshape(4, 8)
    dense = {"activation_function": "torch.nn.modules.activation.Tanh"}
    with_modules(folder, Pooling={"pooling_mode": "cls"}, Dense=dense, Normalize={})
    save_file({"linear.weight": weight}, folder / "Dense" / "model.safetensors")
    texts = [*TEXTS, "sat " * 11]
    expected = [unit(torch.tanh(weight @ states_alone(model, text)[0]).numpy()) for text in texts]
    server = start("--models-dir", "models", "--embedding-model", str(folder))  # it has no other model
    with client_of(server) as client:

        def vectors(texts, **options):
            return [item.embedding for item in client.embeddings.create(model="any", input=texts, **options).data]

        np.testing.assert_allclose(vectors(texts, extra_body={"truncate": True}), expected, atol=1e-5)
        np.testing.assert_allclose(
            vectors("a", encoding_format="float", dimensions=2), [unit(expected[4][:2])], atol=1e-4
        )
        for wrong, message in (
            (texts, "text 6 has 13 tokens, and the model reads 12"),
            ([[1, 2]], "LangChain"),
            ([], "a list of strings"),
            (["a"] * 2049, "too many texts"),
        ):
            with pytest.raises(openai.BadRequestError, match=message):
                vectors(wrong)


def test_a_folder_that_is_no_embedding_model_is_refused_with_the_reason(bert, tmp_path):
    for make, message in (
        (lambda: tmp_path, "no modules.json"),
        (lambda: with_modules(bert[0], Pooling={"pooling_mode": "weightedmean"}), "pooling is not supported"),
        (lambda: with_modules(bert[0], LSTM={}), "LSTM module"),
    ):
        with pytest.raises(AntislopError, match=message):
            EmbeddingModel.load(make())
