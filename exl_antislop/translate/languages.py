"""Language names, and a small worked example in common languages. The examples are model-written."""

from typing import NamedTuple


class Language(NamedTuple):
    """`sample` holds the same three lines in every language that has one."""

    name: str
    sample: tuple[str, ...] = ()


_SAMPLES = {
    "en": ("English", "Good morning!", "Where is the station?", "I bought a new book yesterday."),
    "ja": ("Japanese", "おはよう！", "駅はどこですか？", "昨日、新しい本を買った。"),
    "zh": ("Chinese", "早上好！", "车站在哪里？", "我昨天买了一本新书。"),
    "zh-tw": ("Traditional Chinese", "早安！", "車站在哪裡？", "我昨天買了一本新書。"),
    "ko": ("Korean", "좋은 아침!", "역이 어디예요?", "어제 새 책을 샀어요."),
    "fr": ("French", "Bonjour !", "Où est la gare ?", "J'ai acheté un nouveau livre hier."),
    "de": ("German", "Guten Morgen!", "Wo ist der Bahnhof?", "Ich habe gestern ein neues Buch gekauft."),
    "es": ("Spanish", "¡Buenos días!", "¿Dónde está la estación?", "Ayer compré un libro nuevo."),
    "it": ("Italian", "Buongiorno!", "Dov'è la stazione?", "Ieri ho comprato un libro nuovo."),
    "pt": ("Portuguese", "Bom dia!", "Onde fica a estação?", "Ontem comprei um livro novo."),
    "nl": ("Dutch", "Goedemorgen!", "Waar is het station?", "Ik heb gisteren een nieuw boek gekocht."),
    "pl": ("Polish", "Dzień dobry!", "Gdzie jest dworzec?", "Wczoraj kupiłem nową książkę."),
    "ru": ("Russian", "Доброе утро!", "Где вокзал?", "Вчера я купил новую книгу."),
    "uk": ("Ukrainian", "Доброго ранку!", "Де вокзал?", "Учора я купив нову книжку."),
    "tr": ("Turkish", "Günaydın!", "İstasyon nerede?", "Dün yeni bir kitap aldım."),
    "id": ("Indonesian", "Selamat pagi!", "Di mana stasiunnya?", "Kemarin saya membeli buku baru."),
    "vi": ("Vietnamese", "Chào buổi sáng!", "Nhà ga ở đâu?", "Hôm qua tôi đã mua một cuốn sách mới."),
    "th": ("Thai", "อรุณสวัสดิ์!", "สถานีอยู่ที่ไหน", "เมื่อวานฉันซื้อหนังสือเล่มใหม่"),
    "ar": ("Arabic", "صباح الخير!", "أين المحطة؟", "اشتريت كتابًا جديدًا أمس."),
    "hi": ("Hindi", "सुप्रभात!", "स्टेशन कहाँ है?", "मैंने कल एक नई किताब खरीदी।"),
}
_NAMES_ONLY = (
    "bg Bulgarian, bn Bengali, ca Catalan, cs Czech, da Danish, el Greek, fa Persian, fi Finnish, he Hebrew, "
    "hr Croatian, hu Hungarian, ms Malay, no Norwegian, ro Romanian, sk Slovak, sr Serbian, sv Swedish, "
    "sw Swahili, ta Tamil, tl Tagalog, ur Urdu"
)
_BY_CODE = {code: Language(name, tuple(sample)) for code, (name, *sample) in _SAMPLES.items()}
_BY_CODE |= {entry[:2]: Language(entry[3:]) for entry in _NAMES_ONLY.split(", ")}
_BY_CODE |= {"jp": _BY_CODE["ja"], "zh-hant": _BY_CODE["zh-tw"], "zh-hk": _BY_CODE["zh-tw"]}
_KNOWN = _BY_CODE | {entry.name.lower(): entry for entry in _BY_CODE.values()}


def language(code_or_name: str) -> Language:
    """Look up a code such as `ja` or `pt-BR`, or a name. Any other text is taken as the language's name."""
    key = code_or_name.strip().lower().replace("_", "-")
    return _KNOWN.get(key) or _BY_CODE.get(key.partition("-")[0]) or Language(code_or_name.strip())


def is_known(code_or_name: str) -> bool:
    """Whether this is exactly the code or the name of a listed language."""
    return code_or_name.strip().lower() in _KNOWN
