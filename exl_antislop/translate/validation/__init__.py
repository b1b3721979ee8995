"""Finds the translation in a reply, and checks it."""
