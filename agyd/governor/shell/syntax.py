"""This module runs tree-sitter-bash, and keeps from it the inputs on which it takes minutes and gigabytes."""

import time

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

_BASH = Language(tree_sitter_bash.language())
_CPU_SECONDS = 0.1
_MOST_PIPES = 400  # A broken pipeline costs the square of its length, in one step that cannot be cancelled.


def parse_bash(text: str) -> Node | None:
    """Return the syntax tree, or None if `text` is not valid or is too costly to parse."""
    if text.count("|") > _MOST_PIPES:
        return None
    raw = text.encode(errors="replace")
    deadline = time.thread_time() + _CPU_SECONDS
    try:
        # Only a parse that reads through a function can be cancelled.
        tree = Parser(_BASH).parse(
            lambda offset, _: raw[offset:], progress_callback=lambda *_: time.thread_time() > deadline
        )
    except ValueError:
        return None
    # That tree's nodes are slow to give their text, so input that has proved harmless is parsed again.
    return None if tree.root_node.has_error else Parser(_BASH).parse(raw).root_node
