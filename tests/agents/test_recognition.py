import pytest

from onward.agents import Agents
from onward.agents.recognition import Clues, Purpose, is_own_compaction, own_limit, purpose_of

AGENTS = Agents({})
CLAUDE, CODEX = "x-claude-code-session-id: s", "originator: codex_exec"


@pytest.mark.parametrize(
    ("clues", "name"),
    [
        (Clues(headers=CLAUDE, prompt="You are opencode"), "claude-code"),
        (Clues(tools=("Bash", "Read", "Edit")), "claude-code"),
        (Clues(tools=("exec_command", "apply_patch")), "codex"),
        (Clues(tools=("read", "bash", "edit", "write")), "pi"),
        (Clues(tools=("read", "bash", "edit", "write", "todowrite", "webfetch")), "opencode"),
        (Clues(prompt="You are Qwen Code, an agent.", tools=("Bash", "Read")), "qwen-code"),
        (Clues(opening="<task>\nGo.\n</task>\n<environment_details>\n"), "cline"),
        (Clues(opening="<task>\nGo.\n</task>\n<environment_details>\n", tools=("lookup",)), "general"),
        (Clues(prompt="You help. " * 50 + "\nYou are Claude Code"), "general"),
        (Clues(headers="user-agent: OpenAI/Python", tools=("bash",)), "general"),
    ],
)
def test_an_agent_is_known_by_the_most_telling_clue(clues, name):
    assert AGENTS.profile(clues).name == name


@pytest.mark.parametrize(
    ("clues", "purpose", "is_compaction"),
    [
        (Clues(CLAUDE, tools=("Bash",)), Purpose.MAIN, False),
        (Clues(f"{CLAUDE}\nx-claude-code-agent-id: a", tools=("Bash",)), Purpose.SUB_AGENT, False),
        (Clues(CLAUDE), Purpose.SIDE, False),
        (Clues(f'{CODEX}\nx-codex-turn-metadata: {{"request_kind":"compaction"}}'), Purpose.SIDE, True),
        (Clues(prompt="You are a context summarization assistant."), Purpose.SIDE, True),
        (Clues(), Purpose.MAIN, False),
    ],
)
def test_a_calls_purpose(clues, purpose, is_compaction):
    profile = AGENTS.profile(clues)
    assert (purpose_of(profile, clues), is_own_compaction(profile, clues)) == (purpose, is_compaction)


@pytest.mark.parametrize(
    ("clues", "model", "limit"),
    [
        (Clues(CLAUDE), "claude-sonnet-4-6", 167_000),
        (Clues(f"{CLAUDE}\nanthropic-beta: a,context-1m-2025-08-07"), "claude-sonnet-5", 967_000),
        (Clues(tools=("Bash", "Read")), "claude-sonnet-5", None),
        (Clues(CODEX), "gpt-5.4", 244_800),
        (Clues(CODEX), "gpt-6.2-sol", 450_000),
        (Clues("user-agent: opencode/1.19"), "any", 968_000),
        (Clues(), "any", None),
    ],
)
def test_where_an_agent_compacts_by_itself(clues, model, limit):
    assert own_limit(AGENTS.profile(clues), clues, model, 1_000_000) == limit
