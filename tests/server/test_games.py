"""The game translators' protocols, as their clients send them."""

import httpx
import pytest
from libretranslatepy import LibreTranslateAPI

from exl_antislop import AntislopError
from tests.server.harness import Server
from tests.translate.test_translator import Translates

ANSWERS = {"猫だ": " A cat", "犬だ": " A dog", "{1}だ": " It's {1}", "鳥だ": " Птица"}
SUGOI = {"message": "translate sentences", "content": "猫だ"}
LIBRE = {"q": "猫だ", "source": "ja", "target": "en"}
DEEPLX = {"text": "猫だ", "source_lang": "", "target_lang": "EN"}


@pytest.fixture
def serve(make_engine):
    return lambda **config: Server(make_engine(Translates(ANSWERS)), **{"games": True} | config)


def test_a_published_libretranslate_client(serve):
    with serve(api_key="secret") as server:
        client = LibreTranslateAPI(server.http, "secret")
        assert client.translate("猫だ", "ja", "en") == client.translate("猫だ", "auto", "en") == "A cat"
        assert client.detect("Où est la gare, s'il vous plaît ?")[0]["language"] == "fr"
        assert {"en", "ja", "zh-Hans", "zh-Hant"} <= {entry["code"] for entry in client.languages()}


def test_each_protocols_replies(serve):
    with serve() as server, httpx.Client(base_url=server.http) as http:
        assert http.post("/", json=SUGOI).json() == "A cat"
        assert http.post("/", json=SUGOI | {"content": ["猫だ", "", "犬だ"]}).json() == ["A cat", "", "A dog"]
        assert http.post("/", json={"message": "translate batch", "batch": ["犬だ"]}).json() == ["A dog"]
        assert http.post("/", json={"message": "close server"}).status_code == 200
        assert http.post("/", json={"message": "check if server is ready"}).json() is True

        plain = http.get("/translate", params={"from": "ja", "to": "en", "text": "<b>ZMCZだ</b>"})
        assert (plain.text, plain.headers["content-type"]) == ("<b>It's ZMCZ</b>", "text/plain; charset=utf-8")

        batch = http.post(
            "/translate", json=LIBRE | {"q": ["猫だ", "犬だ"], "source": "auto", "alternatives": 2}
        ).json()
        assert batch["translatedText"] == ["A cat", "A dog"] and batch["alternatives"] == [[], []]
        assert [found["language"] for found in batch["detectedLanguage"]] == ["ja", "ja"]
        html = LIBRE | {"q": "<p>猫だ</p><p><i>犬だ</i></p><script>猫だ</script>", "format": "html"}
        multipart = http.post("/translate", files={name: (None, value) for name, value in html.items()})
        assert multipart.json() == {"translatedText": "<p>A cat</p><p><i>A dog</i></p><script>猫だ</script>"}

        deeplx = http.post("/translate", json=DEEPLX).json()
        assert (deeplx["code"], deeplx["data"], deeplx["source_lang"]) == (200, "A cat", "JA")

        flagged = http.post("/", json=SUGOI | {"content": "鳥だ"})
        assert flagged.json() == "鳥だ" and "text 1 is flagged: language" in flagged.headers["x-antislop-warnings"]


def test_libretranslates_own_codes(make_engine):
    policy = Translates({})
    with Server(make_engine(policy), games=True) as server:
        for code, name in (("zt", "Traditional Chinese"), ("pb", "Portuguese (Brazil)")):
            assert httpx.post(f"{server.http}/translate", json=LIBRE | {"target": code}).status_code == 200
            assert f"into {name}," in list(policy.prompts)[-1]


def test_errors_have_each_protocols_shape(serve):
    with serve() as server, httpx.Client(base_url=server.http) as http:
        for path, body, expected in [
            ("/", SUGOI | {"content": 7}, {"error": "content must be a string or a list of strings, got 7"}),
            ("/translate", LIBRE | {"target": "xx"}, {"error": "'xx' is not a known language"}),
            ("/translate", {"text": "猫"}, {"code": 400, "message": "target_lang must be a string, got None"}),
        ]:
            response = http.post(path, json=body)
            assert (response.status_code, response.json()) == (400, expected)
        assert "the limit is 20,000" in http.post("/", json=SUGOI | {"content": "猫" * 20_001}).json()["error"]
        assert "the limit is 5,000" in http.post("/", json=SUGOI | {"content": ["猫"] * 5001}).json()["error"]
        assert http.get("/translate?text=x", headers={"sec-fetch-site": "cross-site"}).status_code == 403


def test_every_route_needs_the_key(serve):
    with serve(api_key="secret") as server, httpx.Client(base_url=server.http) as http:
        requests = [
            ("POST", "/", SUGOI),
            ("GET", "/translate?text=猫だ", None),
            ("POST", "/translate", DEEPLX),
            ("POST", "/translate", LIBRE | {"api_key": "wrong"}),
            ("GET", "/languages", None),
            ("POST", "/detect", LIBRE),
        ]
        for headers, statuses in (({}, [401] * 3 + [403] * 3), ({"authorization": "Bearer secret"}, [200] * 6)):
            replies = [http.request(method, path, json=body, headers=headers) for method, path, body in requests]
            assert [reply.status_code for reply in replies] == statuses
        assert http.post("/translate?token=secret", json=DEEPLX).json()["data"] == "A cat"


def test_they_are_off_unless_switched_on(serve):
    with serve(games=False) as server, httpx.Client(base_url=server.http) as http:
        assert [http.post(path, json=SUGOI | LIBRE).status_code for path in ("/", "/translate")] == [405, 404]
    with pytest.raises(AntislopError, match="--game-to needs --games"):
        serve(games=False, game_to="de")


def test_the_servers_own_placeholders_come_back(serve):
    with serve(game_placeholder=[r"#\d+#"]) as server:
        assert httpx.post(server.http, json=SUGOI | {"content": "#7#だ"}).json() == "It's #7#"


def test_the_servers_glossary_is_used(serve, tmp_path):
    (tmp_path / "terms.txt").write_text("猫->kitty", "utf-8")
    with serve(game_glossary=str(tmp_path / "terms.txt")) as server:
        assert "flagged: glossary" in httpx.post(server.http, json=SUGOI).headers["x-antislop-warnings"]
