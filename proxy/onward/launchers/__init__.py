"""Starting an agent behind Onward, for `onward run` and `onward setup`.

A launcher reads an agent's own settings to find the upstreams that it would call. It then works out the arguments and
variables that point the agent at Onward instead, without changing any of the agent's files.

- `base`: the `Launcher` interface, with what it is given and what it returns.
- `relays`: the settings of the proxy that stands in for each upstream.
- `config_files`: reading and merging agents' settings files.
- `hosted`: the providers that agents know without being told.
- `node_redirect`: a script that redirects the calls of a Node.js agent which takes no base URL.
- Every other module is one agent's launcher. To add one, subclass `Launcher` and list it below.
"""

from onward.launchers.aider import AiderLauncher
from onward.launchers.base import Launcher
from onward.launchers.claude_code import ClaudeCodeLauncher
from onward.launchers.codex import CodexLauncher
from onward.launchers.gemini_cli import GeminiCliLauncher
from onward.launchers.opencode import OpencodeLauncher
from onward.launchers.pi import PiLauncher
from onward.launchers.qwen_code import QwenCodeLauncher

LAUNCHERS: dict[str, Launcher] = {
    launcher.command: launcher
    for launcher in (
        ClaudeCodeLauncher(),
        CodexLauncher(),
        OpencodeLauncher(),
        AiderLauncher(),
        QwenCodeLauncher(),
        PiLauncher(),
        GeminiCliLauncher(),
    )
}
