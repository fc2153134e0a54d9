"""This module lets long lists of names be written compactly."""


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())
