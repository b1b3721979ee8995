"""Model-written prompts for short stories, varied enough for a model's habits to stand out from its topics."""

import random
from itertools import product

_WHO = """
    a night nurse, a retired boxer, two sisters, a tax inspector, a beekeeper, a deserter, a child king, a bus driver,
    a witch's apprentice, a ship's cook, a widower, a mining robot, a court interpreter, a dragon, a locksmith,
    a homicide detective, a new bride, a goatherd, a starship's doctor, a schoolteacher, a forger, an old dog,
    a vampire, a wedding singer, a mercenary, a plumber, a nun, a teenage hacker, a diplomat, a gravedigger,
    a trucker, an exiled queen, a chess coach, a smuggler, a ghost, a farmer's son, a journalist, a pearl diver,
    a bodyguard, a landlady
"""
_WHAT = """
    a debt that comes due, a stranger at the door, a lie that got out of hand, a first day at work, a long winter,
    an unwanted inheritance, a last meal, a reunion, a theft, a wrong address, a duel, a flood, a bad bargain,
    an old rival, a night without sleep, a missing brother, a confession, a border crossing, a second chance at love,
    a trial, an illness, a letter never sent, a bet, a homecoming, a mutiny, an apology, a locked room, a funeral,
    an escape, a birthday
"""
_HOW = (
    "Write a story about {} and {}.",
    "Write a short story about {} and {}.",
    "Write a scene, with dialogue, about {} and {}.",
    "Write the first chapter of a novel about {} and {}.",
    "Write a story in the first person about {} and {}.",
)


def story_prompts() -> list[str]:
    """All of them, always in the same shuffled order."""
    characters, events = ([item.strip() for item in items.split(",")] for items in (_WHO, _WHAT))
    prompts = [form.format(who, what) for form, who, what in product(_HOW, characters, events)]
    random.Random(0).shuffle(prompts)
    return prompts
