"""Token bytes and chat templates."""
