"""This module prices a model call, from the settings or else from the list that comes with `genai-prices`.

Loading that list takes half a second, so it is not imported until a call needs it. It never uses the network.
"""

import functools
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from agyd.agents.usage import Usage
from agyd.core.settings import Price
from agyd.core.threads import in_thread
from agyd.text import one_line

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot

# A provider's prefix, Claude Code's `[1m]`, and the reasoning effort with which agy ends a name.
_PREFIX_OR_SUFFIX = re.compile(r"^.*(/|anthropic\.)|\[.*]$|-(thinking|(extra-)?low|minimal|medium|x?high)$")
_CLAUDE_FAMILIES = ("opus", "sonnet", "haiku", "fable")
_LEFT_TO_THE_AGENT = re.compile(r"auto(-.*)?|default|pro|flash(-lite)?|opusplan")


def is_chosen_later(model: str | None) -> bool:
    """Return whether the name leaves the choice to the agent, so that only a call can say which model it is."""
    return not model or _LEFT_TO_THE_AGENT.fullmatch(model) is not None


def how_to_price(model: str | None) -> str:
    """Say that the model has no price, and how to give it one."""
    if is_chosen_later(model):
        return "it reports no cost and names no model, so no budget in money can be kept. Use one in tokens"
    name = one_line(model or "", 100)
    return (
        f"the model {name} has no known price, so no budget in money can be kept. "
        f'Give it one under [prices."{name}"] in config.toml and run `agyctl daemon restart`, or use a budget in tokens'
    )


class Prices:
    """Gives the cost in dollars of a model call, at the API's prices."""

    def __init__(self, configured: Mapping[str, Price]) -> None:
        self._configured = {model.lower(): price for model, price in configured.items()}

    async def load_for(self, models: Iterable[str | None]) -> None:
        """Load the list in a thread if one of these models needs it, so that `cost_of` will not block."""
        if not _price_list.cache_info().currsize and any(each and not self.configured_for(each) for each in models):
            await in_thread(_price_list)

    def configured_for(self, model: str | None) -> Price | None:
        """Return the price that the settings give the model, if any."""
        return next(filter(None, map(self._configured.get, _names_of(model or ""))), None)

    def cost_of(self, call: Usage) -> float | None:
        """Return what the call cost, or None if that is unknown. A price in the settings corrects the agent's own."""
        if price := self.configured_for(call.model):
            cached = price.input if price.cached_input is None else price.cached_input
            written = price.input if price.cache_write is None else price.cache_write
            read = call.input * price.input + call.cached_input * cached + call.cache_write * written
            return (read + call.output * price.output) / 1e6
        if call.cost_usd is not None or not call.model:
            return call.cost_usd
        return _listed_cost(call._replace(call=""))

    async def has_price(self, model: str) -> bool:
        await self.load_for([model])
        return self.cost_of(Usage("", model)) is not None


@functools.lru_cache(maxsize=256)
def _names_of(model: str) -> tuple[str, ...]:
    """Return the names under which the model may be priced, the most exact first."""
    plain = _PREFIX_OR_SUFFIX.sub("", re.sub(r"[ ()]+", "-", model.lower()).strip("-"))
    return model.lower(), plain, f"{plain}-preview"


@functools.cache
def _price_list() -> "DataSnapshot":
    from genai_prices.data_snapshot import get_snapshot

    return get_snapshot()


@functools.lru_cache(maxsize=16_384)  # A running turn's calls are added up again at each new one.
def _listed_cost(call: Usage) -> float | None:
    import genai_prices

    usage = genai_prices.Usage(
        input_tokens=call.input + call.cached_input + call.cache_write,
        cache_read_tokens=call.cached_input,
        cache_write_tokens=call.cache_write,
        cache_write_1h_tokens=min(call.cache_write_1h, call.cache_write),
        output_tokens=call.output,
    )
    for name in _names_of(call.model or ""):
        try:
            found = _price_list().calc(usage, _newest_of(name) if name in _CLAUDE_FAMILIES else name, None, None, None)
        except (LookupError, ValueError):
            continue
        return float(found.total_price)
    return None


def _newest_of(family: str) -> str:
    """Return the model that Claude Code means by a name such as `sonnet`."""
    ids = (model.id for model in _price_list().find_provider(None, "anthropic", None).models)
    members = (id for id in ids if id.startswith(f"claude-{family}-"))
    return max(members, key=lambda id: list(map(int, re.findall(r"\d+", id))))
