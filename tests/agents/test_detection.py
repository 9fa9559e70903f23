"""Telling the agent, the purpose and the agent's own limit from a request."""

import pytest

from onward.agents import ProfileRegistry
from onward.agents.detection import (
    Purpose,
    RequestFingerprint,
    client_compaction_limit,
    detect_purpose,
    is_client_compaction,
)

REGISTRY = ProfileRegistry({})
CLAUDE = "x-claude-code-session-id: s"
CODEX = "originator: codex_exec"


@pytest.mark.parametrize(
    ("fingerprint", "name"),
    [
        (RequestFingerprint(headers=CLAUDE, system_prompt="You are opencode"), "claude-code"),
        (RequestFingerprint(tools=("Bash", "Read", "Edit")), "claude-code"),
        (RequestFingerprint(tools=("exec_command", "apply_patch")), "codex"),
        (RequestFingerprint(tools=("read", "bash", "edit", "write")), "pi"),
        (RequestFingerprint(tools=("read", "bash", "edit", "write", "todowrite", "webfetch")), "opencode"),
        (RequestFingerprint(system_prompt="You are Qwen Code, an agent.", tools=("Bash", "Read")), "qwen-code"),
        (RequestFingerprint(first_user_text="<task>\nGo.\n</task>\n<environment_details>\n"), "cline"),
        (
            RequestFingerprint(first_user_text="<task>\nGo.\n</task>\n<environment_details>\n", tools=("lookup",)),
            "general",
        ),
        (RequestFingerprint(system_prompt="You help. " * 50 + "\nYou are Claude Code"), "general"),
        (RequestFingerprint(headers="user-agent: OpenAI/Python", tools=("bash",)), "general"),
    ],
)
def test_an_agent_is_known_by_the_most_telling_rule(fingerprint, name):
    assert REGISTRY.detect(fingerprint).name == name


@pytest.mark.parametrize(
    ("fingerprint", "purpose", "is_compaction"),
    [
        (RequestFingerprint(CLAUDE, tools=("Bash",)), Purpose.MAIN, False),
        (RequestFingerprint(f"{CLAUDE}\nx-claude-code-agent-id: a", tools=("Bash",)), Purpose.SUB_AGENT, False),
        (RequestFingerprint(CLAUDE), Purpose.SIDE, False),
        (
            RequestFingerprint("x-openwebui-chat-id: 1", last_user_text="A title:\n<chat_history>\n"),
            Purpose.SIDE,
            False,
        ),
        (RequestFingerprint("x-openwebui-chat-id: 1", last_user_text="What is <chat_history>?"), Purpose.MAIN, False),
        (RequestFingerprint(f'{CODEX}\nx-codex-turn-metadata: {{"request_kind":"compaction"}}'), Purpose.SIDE, True),
        (RequestFingerprint(system_prompt="You are a context summarization assistant."), Purpose.SIDE, True),
        (RequestFingerprint(), Purpose.MAIN, False),
    ],
)
def test_a_requests_purpose_follows_from_its_headers_tools_and_prompt(fingerprint, purpose, is_compaction):
    profile = REGISTRY.detect(fingerprint)
    assert (detect_purpose(profile, fingerprint), is_client_compaction(profile, fingerprint)) == (
        purpose,
        is_compaction,
    )


@pytest.mark.parametrize(
    ("fingerprint", "model", "limit"),
    [
        (RequestFingerprint(CLAUDE), "claude-sonnet-4-6", 167_000),
        (RequestFingerprint(f"{CLAUDE}\nanthropic-beta: a,context-1m-2025-08-07"), "claude-sonnet-5", 967_000),
        (RequestFingerprint(tools=("Bash", "Read")), "claude-sonnet-5", None),
        (RequestFingerprint(CODEX), "gpt-5.4", 244_800),
        (RequestFingerprint(CODEX), "gpt-6.2-sol", 450_000),
        (RequestFingerprint("user-agent: opencode/1.19"), "any", 968_000),
        (RequestFingerprint(), "any", None),
    ],
)
def test_an_agents_own_compaction_limit_depends_on_its_headers_and_model(fingerprint, model, limit):
    assert client_compaction_limit(REGISTRY.detect(fingerprint), fingerprint, model, 1_000_000) == limit
