"""Fills in the templates. Whatever a model or a repository wrote becomes text, and never markup, a link or an image."""

import json

import jinja2
from markdown_it import MarkdownIt
from markupsafe import Markup

from agyd import text
from agyd.protocol import spending

_PROSE = MarkdownIt("zero", {"breaks": True}).enable(
    ["backticks", "blockquote", "code", "emphasis", "escape", "fence", "heading", "hr", "list", "newline", "table"]
)
_SENTENCE = MarkdownIt("zero").enable("backticks")
# A table's alignment is a `style`, which the content policy would refuse.
for _tag in ("th", "td"):
    _PROSE.add_render_rule(f"{_tag}_open", lambda self, tokens, at, *_: f"<{tokens[at].tag}>")


def _prose(markdown: str) -> Markup:
    return Markup(_PROSE.render(text.printable(markdown)))


def _sentence(words: str) -> Markup:
    """Show one of agyd's messages, where only backticks have a meaning, with a capital letter."""
    first = words.partition(" ")[0].rstrip(":,")
    is_word = first.isalpha() and first.islower() and first not in ("agyd", "git")
    return Markup(_SENTENCE.renderInline(text.printable(words[0].upper() + words[1:] if is_word else words)))


def _legible(value: object) -> object:
    """Spell out control characters and direction overrides, which could make text read as something else."""
    return text.printable(value) if type(value) is str else value


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__ or ""),
    autoescape=True,
    finalize=_legible,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters.update(
    prose=_prose,
    sentence=_sentence,
    number="{:,}".format,
    plural=text.plural,
    duration=text.duration,
    clock=text.clock,
    one_line=text.one_line,
    cost=spending.cost,
    dollars=spending.dollars,
    json=lambda value: json.dumps(value, indent=2, ensure_ascii=False),
)


def warm_up() -> None:
    """Compile the templates now, so that the first screen does not wait for that."""
    for name in _TEMPLATES.list_templates():
        _TEMPLATES.get_template(name)


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(f"{template}.html").render(values)
