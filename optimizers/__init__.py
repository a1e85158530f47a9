"""What proposes candidates."""

from typing import TYPE_CHECKING

from fitness._lazy import lazy_exports

_HOMES = {
    "Agent": "agent",
    "Catalog": "catalog",
    "CompositeSampler": "composite_sampler",
    "Hybrid": "hybrid",
    "Reflect": "reflect",
    "Search": "search",
}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from fitness.optimizers.agent import Agent as Agent
    from fitness.optimizers.catalog import Catalog as Catalog
    from fitness.optimizers.composite_sampler import CompositeSampler as CompositeSampler
    from fitness.optimizers.hybrid import Hybrid as Hybrid
    from fitness.optimizers.reflect import Reflect as Reflect
    from fitness.optimizers.search import Search as Search
else:
    __getattr__ = lazy_exports(__name__, _HOMES)

    def __dir__():
        return __all__
