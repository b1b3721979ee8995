from pathlib import Path

import httpx
import pytest

from exl_antislop import AntislopError
from exl_antislop_server.config.options import ServeOptions
from tests.server.conftest import serve_arguments
from tests.server.test_switching import answer, complete, load


def write(text, path="config.yaml"):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(text, "utf-8")
    return ("--config", path)


def test_every_flag_is_an_option():
    assert set(vars(serve_arguments())) - {"config"} <= set(ServeOptions.model_fields)


def test_flags_override_the_environment_which_overrides_the_file(start, zoo, monkeypatch):
    config = write("model: models/one\nmax-queue: 1\ngrace: 1\nslots: 5\nmax_seq_len: 99\nlog_prompts: true\nban: two")
    variables = {"GRACE": "2.5", "SLOTS": "6", "LOG_PROMPTS": "0", "API_KEY": "007", "ALLOW_HOST": "[a, b]", "HOST": ""}
    for name, text in variables.items():
        monkeypatch.setenv(f"EXL_ANTISLOP_{name}", text)
    monkeypatch.setenv("EXL_ANTISLOP_CONFIG", config[1])
    server = start("--slots", "7")
    options = server.config
    assert (options.max_queue, options.grace, options.log_prompts, options.host) == (1, 2.5, False, "127.0.0.1")
    assert (options.api_key, options.allow_host) == ("007", ("a", "b"))
    assert (zoo.loads[0].slots, zoo.loads[0].max_seq_len) == (7, 99)
    assert server.service.lists.settings() == {"banned_strings": ("two",)}


def test_a_switch_may_be_yes_or_no_and_other_values_stay_text(start, zoo, monkeypatch):
    monkeypatch.setenv("EXL_ANTISLOP_NO_REQUEST_LOG", "yes")
    text = """
        model: models/one
        log_prompts: "Yes"
        api_key: "on"
        defaults: {token_healing: "on", stop: "no", chat_template_kwargs: {enable_thinking: "no"}}
    """
    server = start(*write(text))
    assert (server.config.log_prompts, server.config.no_request_log, server.config.api_key) == (True, True, "on")
    assert server.service.models.card.spec.defaults == {
        "token_healing": True,
        "stop": "no",
        "chat_template_kwargs": {"enable_thinking": False},
    }


def test_paths_start_at_the_file(start, zoo):
    write("one", "etc/slop.txt")
    write("{{ messages }}", "etc/chat.jinja")
    text = "models_dir: ../models\nmodel: one\nslop: slop.txt\nchat_template: chat.jinja\nlists: {own: slop.txt}"
    server = start(*write(text, "etc/config.yaml"))
    assert (answer(server), answer(server, slop_list="own"), zoo.loads[0].chat_template) == (
        "other",
        "other",
        "{{ messages }}",
    )


def test_each_model_has_its_own_options_and_settings(start, zoo):
    text = """
        models_dir: models
        model: one
        admin_key: boss
        slots: 2
        cache_mode: q4
        defaults: {max_tokens: 0}
        models:
          two: {slots: 3, cache_mode: null, threads: 1, defaults: {max_tokens: null}}
          brief: {model: models/two, forced: {stop: [w]}}
    """
    server = start(*write(text), "--threads", "4")
    assert (answer(server), answer(server, max_tokens=1)) == ("", "one")
    load(server, "two")
    assert answer(server) == "two"
    load(server, "brief")
    body = complete(server, max_tokens=1, stop="o", antislop_enabled=False).json()
    assert (body["model"], body["choices"][0]["text"]) == ("brief", "t") and "stop is fixed" in body["warnings"][0]
    assert [(o.slots, o.cache_mode, o.threads) for o in zoo.loads] == [(2, "q4", 4), (3, None, 4), (2, "q4", 4)]


def test_the_first_model_is_listed_once_and_can_be_loaded_again(start):
    for first, names in (
        ("models/one", ["one", "broken", "two"]),
        ("owner/far", ["owner/far", "broken", "one", "two"]),
    ):
        server = start("--model", first, "--models-dir", "models", "--switch-by-request")
        assert [model["id"] for model in httpx.get(f"{server.http}/v1/models").json()["data"]] == names
        assert [answer(server, model=name) for name in ("two", names[0])] == ["two", Path(first).name]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max_seq_length: 9", "config.yaml: unknown field 'max_seq_length'; did you mean 'max_seq_len'"),
        ("forced: {temprature: 1}", "forced: unknown field 'temprature'; did you mean 'temperature'"),
        ("models: {one: {slot: 1}}", "models: one: unknown field 'slot'; did you mean 'slots'"),
        ("models_dir: models\nmodels: {twoo: {slots: 1}}", "'twoo' is not in models_dir.*did you mean 'two'"),
        ("defaults: {top_p: 7}", "defaults: top_p must be between 0 and 1, got 7"),
        ("defaults: {prompt: x}", "only a request"),
        ("port: 70000", "port must be between 0 and 65535"),
        ("port: 1\nport: 2", "port.* .line 2"),
        ("models_dir: models\nrevision: main", "revision needs a hub id"),
        ("model: models/one\nmodels: {one: {model: models/two}}", "gives that name to another"),
        ("port = 8000", "expected YAML"),
        ("lists: [a.txt]", "NAME=FILE"),
        ("models_dir: absent", "absent is not a folder"),
        ("slop: absent.txt", "absent.txt: No such file"),
        ("encoding: klingon\nslop: builtin", "klingon"),
    ],
)
def test_a_mistake_is_named_before_any_model_loads(start, zoo, text, message):
    with pytest.raises(AntislopError, match=message):
        start(*write(text))
    assert not zoo.loads


def test_a_mistake_in_the_environment_names_its_variable(start, monkeypatch, caplog):
    monkeypatch.setenv("EXL_ANTISLOP_APIKEY", "secret")
    monkeypatch.setenv("EXL_ANTISLOP_CPU", "AVX2")
    monkeypatch.setenv("EXL_ANTISLOP_PORT", "eighty")
    with pytest.raises(AntislopError, match="EXL_ANTISLOP_PORT: port must be a whole number"):
        start()
    assert "did you mean 'EXL_ANTISLOP_API_KEY'" in caplog.text and "secret" not in caplog.text
    assert "EXL_ANTISLOP_CPU" not in caplog.text


def test_the_example_file_is_valid(start, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    example = Path(__file__).parents[2] / "examples" / "config.yaml"
    assert start("--config", str(example)).config.idle_unload == 1800
