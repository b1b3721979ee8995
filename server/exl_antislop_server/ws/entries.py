"""`translate` for a client that saves its work: each region comes as the command line would write it."""

from dataclasses import replace

from exl_antislop.ocr.pages import translation_from
from exl_antislop.translate.glossary import Terms, terms_of
from exl_antislop.translate.languages import language
from exl_antislop.translate.output import Entry
from exl_antislop.translate.revising import Revision

from ..json_messages import JsonObject
from .exchange import Exchange, Handler


async def as_entries(translate: Handler, exchange: Exchange) -> JsonObject:
    """Each `region` frame gains `entry`, and `languages` with the names that a saved file records."""
    request = exchange.request
    revision = await exchange.off_loop(lambda: Revision(glossary=Terms(terms_of(request.get("glossary") or []))))

    async def send(frame: JsonObject) -> None:
        if frame["event"] == "region":
            result = translation_from(frame)
            source, target = (language(str(request[name])) for name in ("source_language", "target_language"))
            entry = Entry.of(result, revision.terms_in(result.source))
            frame = frame | {"entry": entry.fields, "languages": {"from": source.name, "to": target.name}}
        await exchange.send(frame)

    return await translate(replace(exchange, send=send))
