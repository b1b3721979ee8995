"""Glossaries: their terms, their files, and the names that a work has."""
