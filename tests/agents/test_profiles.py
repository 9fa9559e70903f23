"""What must hold across all the agents' profiles."""

from onward.agents import MERGED_PROFILE, PROFILES, load_profiles, profiles
from onward.engine.identity import SESSION_HEADERS


def test_one_new_file_adds_an_agent(tmp_path, monkeypatch):
    (tmp_path / "newcomer.py").write_text(
        "from onward.agents.profile import HarnessMarkers, Profile\n"
        'PROFILE = Profile("newcomer", {b"x-newcomer": 90}, HarnessMarkers(event_tags=("tick",)))'
    )
    monkeypatch.setattr(profiles, "__path__", [*profiles.__path__, str(tmp_path)])
    assert load_profiles().keys() == {*PROFILES, "newcomer"}


def test_agents_that_share_a_tool_name_agree_on_what_it_does():
    for profile in PROFILES.values():
        for name, spec in profile.tools.items():
            assert MERGED_PROFILE.tools[name].kind is spec.kind, name


def test_session_headers_keep_the_order_that_stored_sessions_were_named_by():
    first = b"x-session-id x-claude-code-session-id session-id session_id thread-id conversation_id"
    later = b"x-opencode-session x-session-affinity x-openwebui-chat-id x-grok-conv-id"
    assert SESSION_HEADERS[:10] == first.split() + later.split()
