"""`onward mcp`: offers the recall tool to an agent that has no shell."""

from __future__ import annotations

import argparse

from onward.analysis.recall_channel import RECALL_TOOL
from onward.cli.output import ExitCode
from onward.errors import SettingError, describe_missing_extra

RECALL_DESCRIPTION = (
    "Brings back something from earlier in this conversation that is no longer shown. "
    "The query is a few words to search for, or a reference such as @42 for that message whole."
)
RECALL_PLACEHOLDER = (
    "The Onward proxy answers this call. If you are reading this, the conversation does not pass through it."
)


def serve_mcp(options: argparse.Namespace) -> int:
    """Offer the recall tool over stdio, to an agent that has no shell.

    The tool itself finds nothing. The agent adds the tool call to its history, and the proxy then fills in the result.
    """
    try:
        from mcp.server import MCPServer
        from mcp.types import ToolAnnotations
    except ImportError:  # An `mcp` that is too old lacks these names, and the same command upgrades it.
        raise SettingError(describe_missing_extra("`onward mcp`", "mcp")) from None

    server = MCPServer("onward", log_level="WARNING")
    annotations = ToolAnnotations(read_only_hint=True)

    @server.tool(RECALL_TOOL, description=RECALL_DESCRIPTION, annotations=annotations, structured_output=False)
    def recall(query: str) -> str:
        return RECALL_PLACEHOLDER

    server.run("stdio")
    return ExitCode.OK
