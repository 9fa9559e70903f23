"""Claude on Vertex: the Messages API, with the model in the path."""

from __future__ import annotations

import re

from onward.adapters.apis.messages import Messages


class Vertex(Messages):
    route = re.compile(
        r"/publishers/anthropic/models/(?:(?P<count>count-tokens)|(?P<model>.+)):(?:rawPredict|streamRawPredict)$"
    )
    api_key_header = b"authorization"
    has_model_listing = False
    max_request_bytes = 29_000_000
