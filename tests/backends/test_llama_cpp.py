import pytest

from benchmarks.models import write_gguf
from exl_antislop import AntislopError, Engine
from exl_antislop.backends.base import Feed
from tests.backends.reference import needs_llama_cpp
from tests.scripted import backend_of

pytestmark = needs_llama_cpp


@pytest.fixture(scope="module")
def gguf_file(model_folder, tmp_path_factory):
    return write_gguf(model_folder, tmp_path_factory.mktemp("gguf") / "model.gguf")


@pytest.mark.parametrize(
    ("options", "rows"),
    [
        ({"slots": 2, "prefix_cache": 0}, 32),  # 16 for each slot
        ({"slots": 1, "chunk_size": 16}, 33),  # one for the slot and for each of 32 spare ones
    ],
)
def test_logits_are_reserved_for_scored_rows_only_and_the_fullest_pass_fits(gguf_file, monkeypatch, options, rows):
    import llama_cpp

    reserved, make_context = [], llama_cpp.llama_init_from_model

    def watched(model, params):
        reserved.append(params.n_outputs_max)
        return make_context(model, params)

    monkeypatch.setattr(llama_cpp, "llama_init_from_model", watched)
    with Engine.load(gguf_file, max_seq_len=64, threads=1, progress=False, **options) as engine:
        backend = backend_of(engine)
        feeds = [Feed(slot, list(range(100, 116)), 16) for slot in backend.slots[: engine.slots]]
        assert [len(scored) for scored in backend.forward(feeds)] == [16] * options["slots"]
    assert reserved == [rows]
    with pytest.raises(AntislopError, match="closed"):  # the vocabulary went with the model
        engine.tokenize("text")
