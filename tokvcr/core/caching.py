"""Prompt caching with explicit breakpoints: an optional capability of a request format."""

from typing import Any, NamedTuple, Protocol

from tokvcr.core.request import BatchCounter, Body, CountRequest

# In the order in which a prompt cache reads them.
CACHE_LAYERS = ("tools", "system", "messages")
# The blocks that a breakpoint checks for a cache entry, including its own.
CACHE_LOOKBACK_BLOCKS = 20


class CachePrefix(NamedTuple):
    """The content up to a cache breakpoint, by layer."""

    location: str
    tools: list[Any]
    system: list[Any]
    messages: list[Any]


class CacheBlock(NamedTuple):
    layer: str
    location: str
    role: str | None
    content: Any
    # Identifies the prefix that ends with this block.
    digest: bytes
    # Set if the block has a breakpoint.
    ttl: str | None = None


class CachePrompt(NamedTuple):
    """The blocks of a request that the model reads, in cache order."""

    blocks: list[CacheBlock]
    # Why the service would reject the breakpoints.
    error: str | None

    @property
    def breakpoints(self) -> list[int]:
        return [index for index, block in enumerate(self.blocks) if block.ttl]

    @property
    def lookup_indexes(self) -> set[int]:
        """The blocks at which the service checks for a cache entry."""
        return {
            index
            for end in self.breakpoints
            for index in range(max(end + 1 - CACHE_LOOKBACK_BLOCKS, 0), end + 1)
        }


class PromptCaching(Protocol):
    # A sentence that says how to add a cache breakpoint.
    cache_breakpoint_hint: str

    def find_cache_prefixes(self, body: Body) -> list[CachePrefix]:
        """Return one prefix for each breakpoint, shortest first."""

    def count_cache_prefix(
        self, request: CountRequest, prefix: CachePrefix, total: int, count_batch: BatchCounter
    ) -> int:
        """Return the tokens in `prefix`. `total` is the count of `request`."""

    def build_cache_prompt(self, request: CountRequest, model: str) -> CachePrompt: ...

    def estimate_cache_blocks(
        self, request: CountRequest, model: str, blocks: list[CacheBlock], total: int
    ) -> list[float]:
        """Return the estimated tokens in each of `blocks`. `total` is the count of `request`."""

    def align_cache_prefixes(self, cached: CachePrefix, body: Body) -> tuple[CachePrefix, CachePrefix]:
        """`cached` and the same span of `body`, normalized for a diff."""

    def get_cache_settings(self, body: Body, layer: str) -> Body:
        """Return the values outside `layer` that invalidate its cache when they change."""

    def get_cache_ttl(self, body: Body) -> str:
        """Return the longest time to live among the breakpoints."""
