"""What the server adds to each game client's request."""

from exl_antislop.errors import InvalidRequest, shown
from exl_antislop.fields import Keywords
from exl_antislop.translate import load_glossary
from exl_antislop.translate.languages import language
from exl_antislop.translate.text.markup import GAMES

from .options import Config

_LONGEST_NAME = 59


def read_game_options(config: Config) -> Keywords:
    """The fields of a translation, and the `syntax` of its texts. There are none while the game routes are off."""
    if not config.games:
        if unused := sorted(name for name in config.model_fields_set if name.startswith("game_")):
            raise InvalidRequest(f"--{unused[0].replace('_', '-')} needs --games")
        return {}
    source, target = known_language(config.game_from), known_language(config.game_to)
    options: Keywords = {"source_language": source, "target_language": target, "preset": config.game_preset}
    options["syntax"] = GAMES.with_placeholders(config.game_placeholder)
    if config.game_glossary:
        options["glossary"] = load_glossary(config.game_glossary, source_language=source, target_language=target)
    return options


def known_language(code_or_name: str) -> str:
    """A game client's language must be a known one, since nobody is there to notice a prompt with a wrong name."""
    if len(code_or_name) > _LONGEST_NAME or language(code_or_name).code is None:
        raise InvalidRequest(f"{shown(code_or_name)} is not a known language")
    return code_or_name
