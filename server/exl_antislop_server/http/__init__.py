"""The OpenAI-compatible API, the TabbyAPI routes, and the page."""
