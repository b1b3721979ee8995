"""What is fetched from the hub, which is a mock here."""

from unittest import mock

import huggingface_hub
import pytest
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError
from huggingface_hub.utils import filter_repo_objects

from exl_antislop import AntislopError
from exl_antislop.models.options import LoadOptions
from exl_antislop.models.resolve import find_model

OPTIONS = LoadOptions(progress=False)
SHARDS = ["Q8_0/x-00001-of-00002.gguf", "Q8_0/x-00002-of-00002.gguf"]
EMPTY_SAFETENSORS = (2).to_bytes(8, "little") + b"{}"


def write(folder, name):
    path = folder / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes({".gguf": b"GGUF", ".safetensors": EMPTY_SAFETENSORS}.get(path.suffix, b"{}"))
    return path


def files_in(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.*"))


@pytest.mark.parametrize("named", SHARDS)
def test_every_shard_of_a_gguf_model_is_fetched(monkeypatch, tmp_path, named):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda _, name, revision: write(tmp_path, name))
    assert find_model(f"owner/name/{named}", OPTIONS).path == tmp_path / SHARDS[0]
    assert files_in(tmp_path) == SHARDS


def test_shards_on_disk_are_one_model(tmp_path):
    first, second, _ = (write(tmp_path, name) for name in [*SHARDS, "Q8_0/mmproj-F16.gguf"])
    assert find_model(second, OPTIONS).path == find_model(first.parent, OPTIONS).path == first
    second.unlink()
    with pytest.raises(AntislopError, match=r"one of 2 files, and .*x-00002-of-00002\.gguf is missing"):
        find_model(first, OPTIONS)


def test_weights_are_fetched_once(monkeypatch, tmp_path):
    wanted = ["config.json", "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors", "tokenizer.model"]
    others = ["consolidated.safetensors", "original/model.safetensors", "original/params.json", "fp8/model.safetensors"]

    def snapshot(_, revision, **patterns):
        for name in filter_repo_objects([*wanted, *others, "pytorch_model.bin"], **patterns):
            write(tmp_path, name)
        return tmp_path

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot)
    find_model("owner/name", OPTIONS)
    assert files_in(tmp_path) == wanted


@pytest.mark.parametrize("model", ["owner/name", "owner/name/x.gguf"])
@pytest.mark.parametrize(
    ("refusal", "advice"),
    [
        (GatedRepoError, "Accept its licence at https://huggingface.co/owner/name, and log in"),
        (RepositoryNotFoundError, "Check the name or, if it is private, log in"),
    ],
)
def test_a_refusal_says_what_to_do(monkeypatch, model, refusal, advice):
    refuse = mock.Mock(side_effect=refusal("401 Client Error", response=mock.MagicMock()))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", refuse)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    with pytest.raises(AntislopError, match=advice):
        find_model(model, OPTIONS)
