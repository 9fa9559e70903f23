"""Claude on Vertex: the Messages API, with the model in the path."""

from __future__ import annotations

import re

from onward.dialects.messages import Messages


class Vertex(Messages):
    route = re.compile(
        r"/publishers/anthropic/models/(?:(?P<count>count-tokens)|(?P<model>.+)):(?:rawPredict|streamRawPredict)$"
    )
    key_header = b"authorization"
    lists_models = False
    most_bytes = 29_000_000
