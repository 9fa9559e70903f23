"""Keeps Ollama from cutting a prompt in silence, by turning the cut into a context error like any other provider's.

Where the API allows it, the request itself tells Ollama to refuse a prompt that is too long. Otherwise a dry run comes
first, and Onward words the refusal. Either way the error is of Onward's making, so the client must never get it: if no
smaller view can be made, the pipeline lets Ollama cut the prompt after all, and warns the client.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus

import httpx

from onward.adapters.base import Adapter
from onward.adapters.request import Request
from onward.core.tokens.estimator import TokenEstimate
from onward.json_codec import encode_json
from onward.limits.ollama import LoadSettings, OllamaModel
from onward.upstream.client import Target

# How often one call is planned again. A refusal costs next to nothing, and each about halves the view.
MAX_AVERTED_CUTS = 4
# A dry run is skipped if the prompt would fit even were its uncounted part this many times the estimate. A tokenizer
# that falls back on single bytes comes close to that.
WORST_TOKEN_RATIO = 6
# What a chat template and a Modelfile may add to a prompt, in tokens.
TEMPLATE_TOKENS = 2000

_REFUSAL = "the input length exceeds the context length"  # These are Ollama's own words.


@dataclass(slots=True)
class TruncationGuard:
    """What is known about how Ollama will treat one call. For any other server, that is nothing.

    Attributes:
        load: How the call has its model loaded.
        window: The window beyond which the prompt would be cut, if that is known.
        model: The model, if Ollama is known to run it itself.
    """

    load: LoadSettings
    window: int | None = None
    model: OllamaModel | None = None

    async def would_cut(
        self, target: Target, adapter: Adapter, build_body: Callable[[], bytes], estimate: TokenEstimate | None
    ) -> bool:
        """Return whether a request is known to be too long, so that it should not be sent.

        A request that can be refused is simply sent, unless the refusal would unload the model.
        """
        if self.model is None or (adapter.no_truncation_fields and not self.load.unloads_at_once):
            return False
        if self.window and estimate:
            most_tokens = estimate.tokens + (WORST_TOKEN_RATIO - 1) * estimate.unconfirmed_tokens + TEMPLATE_TOKENS
            if most_tokens <= self.window:
                return False
        return await self.model.would_cut(target, self.load, adapter, build_body)


def forbids_truncation(request: Request) -> bool:
    """Return whether the client itself has asked for an error in place of a cut."""
    fields = request.adapter.no_truncation_fields
    return bool(fields) and fields.items() <= request.encoded_fields.items()


def build_refusal(adapter: Adapter) -> httpx.Response:
    """Return the reply that stands in for Ollama's when a dry run has shown that a prompt is too long."""
    body = encode_json(adapter.error_body(HTTPStatus.BAD_REQUEST, _REFUSAL))
    headers = {"content-type": "application/json"}
    return httpx.Response(HTTPStatus.BAD_REQUEST.value, headers=headers, stream=httpx.ByteStream(body))
