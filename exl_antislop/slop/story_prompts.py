"""Model-written prompts for short stories, varied enough for a model's habits to stand out from its topics."""

import math
import random
from itertools import cycle, islice

_WHO = """
    a night nurse, a retired boxer, two sisters, a tax inspector, a beekeeper, a deserter, a child king, a bus driver,
    a witch's apprentice, a ship's cook, a widower, a mining robot, a court interpreter, a dragon, a locksmith,
    a homicide detective, a new bride, a goatherd, a starship's doctor, a schoolteacher, a forger, an old dog,
    a vampire, a wedding singer, a mercenary, a plumber, a nun, a teenage hacker, a diplomat, a gravedigger,
    a trucker, an exiled queen, a chess coach, a smuggler, a ghost, a farmer's son, a journalist, a pearl diver,
    a bodyguard, a landlady, a retired god, a time traveller, a superhero's sidekick, an elf, a demon, an astronaut,
    a samurai, a cowboy, a werewolf, a necromancer, an alien tourist, a spy, a knight, a pirate, a clone, a mermaid,
    a barista, a college dropout, a single father, a jockey, a lawyer, a monk, a street magician, a physicist, a crow,
    an immortal, a bounty hunter, a fortune teller, a soldier's widow, a tattooist, a mountain guide, a prisoner,
    a goblin, an angel, a mayor, a pickpocket, a grandmother, an android, a troll, a ballet dancer, a cab driver,
    the last librarian, a Viking, a gambler, a park ranger, a shy boy, a cult's founder, a telepath, an assassin,
    a zombie, a prince in disguise, an archaeologist, a roommate, a fisherman, a film star, a genie, a villain
"""
_WHAT = """
    a debt that comes due, a stranger at the door, a lie that got out of hand, a first day at work, a long winter,
    an unwanted inheritance, a last meal, a reunion, a theft, a wrong address, a duel, a flood, a bad bargain,
    an old rival, a night without sleep, a missing brother, a confession, a border crossing, a second chance at love,
    a trial, an illness, a letter never sent, a bet, a homecoming, a mutiny, an apology, a locked room, a funeral,
    an escape, a birthday, a curse, the end of the world, a first kiss, an ambush, a haunted house, a prophecy,
    a job interview, a shipwreck, a case of mistaken identity, a siege, a blind date, a lost memory, a murder,
    a signal from space, a road trip, an argument at dinner, a power cut, a betrayal, a cave, a chase, a wish,
    a desert, a hostage, a nightmare, a tournament, a divorce, an invasion, a practical joke, an experiment, a fire,
    a phone call, a map, a rebellion, a hangover, a portal, a monster, an auction, a masked ball, a drought, a ransom,
    a late train, a ritual, an eviction, a photograph, a rescue, a plague, a rumour, a carnival, a forbidden forest
"""
_HOW = (
    "Write a story about {} and {}.",
    "Write a scene, with dialogue, about {} and {}.",
    "Write a short story about {} and {}.",
    "Write the first chapter of a novel about {} and {}.",
    "Write a story in the first person about {} and {}.",
)


def story_prompts() -> list[str]:
    """Always in the same order, in which no character or event comes again until all the others have."""
    characters, events = ([item.strip() for item in items.split(",")] for items in (_WHO, _WHAT))
    for items in (characters, events):
        random.Random(0).shuffle(items)
    prompts = map(str.format, cycle(_HOW), cycle(characters), cycle(events))
    return list(islice(prompts, math.lcm(len(characters), len(events))))
