"""What tokens cost. An unknown price is `None`, never zero."""

from dataclasses import dataclass
from importlib.util import find_spec


@dataclass(frozen=True)
class Usage:
    """The tokens that one model took and gave."""

    model: str
    input: int
    """All of it, the cached part included."""
    output: int
    cache_read: int = 0
    cache_write: int = 0

    @property
    def tokens(self) -> int:
        return self.input + self.output


def list_price(usage: Usage, base_url: str | None = None) -> float | None:
    """Dollars at the price of the provider at `base_url`, or else of the model's maker."""
    if not usage.model or not find_spec("genai_prices"):
        return None
    import genai_prices

    tokens = genai_prices.Usage(
        input_tokens=max(usage.input, usage.cache_read + usage.cache_write),
        output_tokens=usage.output,
        cache_read_tokens=usage.cache_read,
        cache_write_tokens=usage.cache_write,
    )
    try:
        price = genai_prices.calc_price(tokens, usage.model, provider_api_url=base_url)
    except LookupError:
        return list_price(usage) if base_url else None
    return float(price.total_price)


def why_unpriced(model: str | None, base_url: str | None = None) -> str:
    """Why tokens cannot be turned into dollars, or "" if they can. `None` is any listed model."""
    if not find_spec("genai_prices"):
        return "the price list is not installed (pip install 'fitness-loop[llm]')"
    if model is not None and list_price(Usage(model, 1, 1), base_url) is None:
        return f"the price of {model!r} is unknown"
    return ""
