"""`onward mcp`: offers the recall tool to an agent that has no shell.

The tool itself finds nothing. The agent records the call, and the proxy fills in the answer from the history.
"""

from __future__ import annotations

import argparse

from mcp.server import MCPServer
from mcp.types import ToolAnnotations

from onward.analysis.recall_channel import RECALL_TOOL

DESCRIPTION = (
    "Brings back something from earlier in this conversation that is no longer shown. "
    "The query is a few words to search for, or a reference such as @42 for that message whole."
)
UNANSWERED = "The Onward proxy answers this call. If you are reading this, the conversation does not pass through it."


def main(_: argparse.Namespace) -> int:
    server = MCPServer("onward", log_level="WARNING")

    @server.tool(
        RECALL_TOOL, description=DESCRIPTION, annotations=ToolAnnotations(read_only_hint=True), structured_output=False
    )
    def recall(query: str) -> str:
        return UNANSWERED

    server.run("stdio")
    return 0
