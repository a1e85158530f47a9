"""One question to a language model: a function, or an OpenAI-compatible endpoint."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from fitness.core.errors import BrokenEnvironment, ConfigError, FitnessError
from fitness.core.proposal import ProposalFailed
from fitness.core.values import is_number, one_line, require_number
from fitness.optimizers.providers.prices import Usage, list_price, why_unpriced
from fitness.optimizers.providers.refusals import Refusal
from fitness.system.secrets import mask_secrets

if TYPE_CHECKING:
    import openai


@dataclass(frozen=True)
class Answer:
    text: str
    cost: float | None = None
    tokens: int = 0
    cut_short: bool = False


class ChatFunction:
    def __init__(self, function: Callable[[str], Any], reports_cost: bool) -> None:
        self._function = function
        self.spending = (
            "reported"
            if reports_cost
            else "the llm function reports no cost (return (reply, dollars), and set reports_cost)"
        )

    def ask(self, prompt: str, timeout: float) -> Answer:
        """`timeout` goes unused: a function in this process cannot be interrupted."""
        try:
            result = self._function(prompt)
        except FitnessError:
            raise
        except Exception as error:
            # The clients of all the large providers put the HTTP status on their errors.
            status = getattr(error, "status_code", None)
            refusal = Refusal(mask_secrets(f"{type(error).__name__}: {error}"), status)
            raise refusal.error("the llm function", "Check its key and model.") from error
        match result:
            case str():
                return Answer(result)
            case (str() as text, cost) if is_number(cost) and cost >= 0:
                return Answer(text, cost)
        raise ConfigError(
            f"llm returned {one_line(repr(result), 80)}. Return the reply as text, or "
            "(reply, dollars)."
        )


class ChatEndpoint:
    def __init__(
        self,
        model: str,
        base_url: str | None,
        api_key: str | None,
        price: tuple[float, float] | None,
        options: Mapping[str, Any],
    ) -> None:
        self._model, self._base_url, self._options = model, base_url, options
        self._client = _client(base_url, api_key)
        self._price = None if price is None else _checked_price(price)
        if self._price:
            self.spending = "reported" if any(self._price) else "free"
        elif unknown := why_unpriced(model, base_url):
            self.spending = f"{unknown} (give price=(input, output), in dollars per million tokens)"
        else:
            self.spending = "reported"

    def ask(self, prompt: str, timeout: float) -> Answer:
        import openai

        try:
            completion = self._client.chat.completions.create(
                model=self._model,
                messages=[{"role": "user", "content": prompt}],
                timeout=timeout,
                **self._options,
            )
        except TypeError as error:
            raise ConfigError(f"Reflect was given an unknown option: {error}.") from None
        except openai.APIError as error:
            raise self._error(error) from None
        if not getattr(completion, "choices", None):
            raise ProposalFailed("the endpoint's answer is no chat completion; check base_url")
        choice = completion.choices[0]
        text, cut_short = choice.message.content or "", choice.finish_reason == "length"
        if not (counts := completion.usage):
            return Answer(text, 0.0 if self.spending == "free" else None, 0, cut_short)
        cached = getattr(counts.prompt_tokens_details, "cached_tokens", None) or 0
        usage = Usage(self._model, counts.prompt_tokens or 0, counts.completion_tokens or 0, cached)
        return Answer(text, self._cost(usage), usage.tokens, cut_short)

    def _cost(self, usage: Usage) -> float | None:
        if self._price is None:
            return list_price(usage, self._base_url)
        return (usage.input * self._price[0] + usage.output * self._price[1]) / 1e6

    def _error(self, error: "openai.APIError") -> FitnessError:
        message = mask_secrets(f"{error} ({error.code or error.__cause__ or error.type})")
        status = getattr(error, "status_code", None)
        if status == 404:
            return BrokenEnvironment(
                f"The endpoint has no model {self._model!r}: {one_line(message)}. Check the name, "
                "and that base_url ends as the provider says, usually in /v1."
            )
        wait = getattr(getattr(error, "response", None), "headers", {}).get("retry-after", "")
        refusal = Refusal(message, status, float(wait) if wait.isdecimal() else None)
        remedy = "Give a working api_key=." if self._base_url else "Set a working OPENAI_API_KEY."
        return refusal.error(self._model, remedy)


def _client(base_url: str | None, api_key: str | None) -> "openai.OpenAI":
    try:
        import openai
    except ImportError:
        raise BrokenEnvironment(
            "Reflect needs the openai package to call a model by name. "
            "Run: pip install 'fitness-loop[llm]'"
        ) from None
    # OpenAI's key must not travel to another host unasked. Local servers take any key.
    key = api_key or ("none" if base_url else os.environ.get("OPENAI_API_KEY"))
    if not key:
        raise BrokenEnvironment("OPENAI_API_KEY is not set. Set it, or give api_key= or base_url=.")
    # The loop does the waiting, where it is shown and can be stopped.
    return openai.OpenAI(base_url=base_url, api_key=key, max_retries=0)


def _checked_price(price: object) -> tuple[float, float]:
    if not isinstance(price, tuple | list) or len(price) != 2:
        raise ConfigError(
            f"price is {price!r}. Give (input, output) in dollars per million tokens."
        )
    given, made = (require_number("price", dollars, at_least=0) for dollars in price)
    return given, made
