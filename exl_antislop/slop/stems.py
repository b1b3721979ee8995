"""Tells a list of stems, such as `mischie`, which would match nothing as whole words."""

import bisect
from collections.abc import Collection

_SHORTEST_STEM = 4
_SHARE_OF_THE_LIST = 0.05


def stems_in(phrases: Collection[str]) -> list[str]:
    """The phrases that break off inside a common English word, if they are too many to be chance."""
    import wordfreq  # slow to import

    common = wordfreq.get_frequency_dict("en", wordlist="small")
    ordered = sorted(common)
    stems = []
    for phrase in phrases:
        ending = phrase.rpartition(" ")[2]
        if len(ending) < _SHORTEST_STEM or not ending.isalpha() or ending in common:
            continue
        following = bisect.bisect(ordered, ending)
        if following < len(ordered) and ordered[following].startswith(ending):
            stems.append(phrase)
    return stems if len(stems) > _SHARE_OF_THE_LIST * len(phrases) else []
