"""Which English words count as one when a phrase is matched in all its forms. The tables are model-written."""

import re
from functools import lru_cache

ARTICLE = "a"

# Each line's words stand for its first. Those with another common sense, such as "rose" and "left", are left out.
_ALIKE = """
    a an the
    her i me my you your he him his she we us our they them their its
    herself myself yourself himself itself ourselves yourselves themselves
    be am is are was were been being become becomes became becoming grow grows grew grown growing
    have has had having | do does did done doing | don doesn didn | isn aren wasn weren | can could couldn | will would
    go goes went gone going | say said | begin began begun | bend bent | bite bitten | bleed bled | blow blew blown
    break broke broken | bring brought | build built | burn burnt | buy bought | catch caught | choose chose chosen
    cling clung | come came | creep crept | deal dealt | die dying died dies | dig dug | dive dove | draw drew drawn
    dream dreamt | drink drank | drive drove driven | dwell dwelt | eat ate eaten | fall fell fallen | feed fed
    feel felt | fight fought | find found | flee fled | fling flung | fly flew flown | forget forgot forgotten
    freeze froze frozen | get got gotten | give gave given | hang hung | hear heard | hide hid hidden | hold held
    keep kept | kneel knelt | know knew known | lay lain laid lie lies lying lied | lead led | leap leapt
    learn learnt | lend lent | light lit | lose lost | make made | mean meant | meet met | pay paid | ride rode ridden
    ring rang | rise risen | run ran | see saw seen | seek sought | send sent | shake shook shaken | shine shone
    shoot shot | show shown | shrink shrank shrunk | sing sang sung | sink sank sunk | sit sat | sleep slept
    slide slid | speak spoke spoken | spend spent | spin spun | spring sprang sprung | stand stood
    steal stole stolen | stick stuck | sting stung | stride strode | strike struck | swear swore sworn | sweep swept
    swell swollen | swim swam | swing swung | take took taken | teach taught | tear tore torn | tell told
    think thought | throw threw thrown | understand understood | wake woke woken | wear wore worn | weave wove woven
    weep wept | win won | write wrote written | child children | foot feet | life lives | man men | tooth teeth
    woman women
"""
IRREGULAR = {word: words[0] for words in map(str.split, re.split(r"[|\n]", _ALIKE)) for word in words}
# Alone, one of these is no phrase with forms: a ban on "her" must not take every pronoun.
FUNCTION_WORDS = frozenset(word for word, base in IRREGULAR.items() if base in ("a", "her", "herself", "be"))

_SMALL = """
    like as so very just almost even ever still quite rather too all also always now yet somehow once
    own little small tiny great big long old new deep low soft faint slight gentle quiet silent sudden sharp
    warm cold dark bright heavy thick strange true real sheer pure profound certain single
"""
_SMALL_WORDS = frozenset(_SMALL.split())
_NO_ADVERBS = frozenset({"ally", "apply", "belly", "family", "fly", "holy", "jelly", "lily", "rely", "reply", "supply"})
_NOT_INFLECTED = frozenset({"evening", "morning", "during", "news", "wicked", "naked", "herring", "earring"})
_SHORT_SYLLABLE = re.compile(r"(?:[^aeiou]|qu)*[aeiouy][^aeiouwxy]")
_HAS_VOWEL = re.compile(r"[aeiouy]")


@lru_cache(maxsize=65536)
def base_of(word: str) -> str:
    """What a word in lower case shares with its inflections. It need not be a word: "dancing" gives "danc"."""
    if word in IRREGULAR:
        return _stem(IRREGULAR[word])
    return word if word in _NOT_INFLECTED else _stem(word)


def is_small(word: str) -> bool:
    """Whether it can come between a phrase's words and leave the phrase what it was."""
    return word in _SMALL_WORDS or (word.endswith("ly") and word not in _NO_ADVERBS)


def _stem(word: str) -> str:
    """The first step of Porter's algorithm, in short. The later ones would take "captive" for "captivating"."""
    if len(word) > 3 and word.endswith("s") and not word.endswith(("ss", "us", "is")):
        word = word[:-1]
    stem = re.sub(r"(?:(?<!e)ed|ing)\Z", "", word)
    if stem != word and len(stem) > 1 and _HAS_VOWEL.search(stem):
        if stem[-1] == stem[-2] and stem[-1] not in "aeioulszf" and len(stem) > 3:
            return stem[:-1]
        word = stem + "e" if _SHORT_SYLLABLE.fullmatch(stem) or len(stem) == 2 else stem
    if len(word) > 3 and word.endswith("e") and not _SHORT_SYLLABLE.fullmatch(word[:-1]):
        word = word[:-1]
    if len(word) > 5 and word.endswith("ll"):  # "travelled" and "traveled"
        return word[:-1]
    return word[:-1] + "i" if re.search(r"[^aeiou]y\Z", word) else word
