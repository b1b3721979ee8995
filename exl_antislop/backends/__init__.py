"""One module a runtime, imported only when chosen. A backend knows nothing of text, bans or sampling."""
