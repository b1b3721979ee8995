"""Stops, bans and decoding on a stream of text. Nothing here knows of torch or asyncio."""
