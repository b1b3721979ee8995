"""OpenAI's text and chat completions."""
