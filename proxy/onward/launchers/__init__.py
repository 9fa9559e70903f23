"""How each agent finds its upstreams, and how it is pointed at Onward without a change to any of its files."""

from onward.launchers import aider, claude_code, codex, gemini_cli, opencode, pi, qwen_code

LAUNCHERS = {
    module.LAUNCHER.command: module.LAUNCHER
    for module in (claude_code, codex, opencode, aider, qwen_code, pi, gemini_cli)
}
