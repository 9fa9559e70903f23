import onward.agents
from onward.agents import MERGED_PROFILE, PROFILES, found_profiles
from onward.engine.identity import SESSION_HEADERS


def test_one_new_file_adds_an_agent(tmp_path, monkeypatch):
    profile = 'Profile("newcomer", {b"x-newcomer": 90}, Marks(event_tags=("tick",)))'
    (tmp_path / "newcomer.py").write_text(f"from onward.agents.profile import Marks, Profile\nPROFILE = {profile}")
    monkeypatch.setattr(onward.agents, "__path__", [*onward.agents.__path__, str(tmp_path)])
    assert found_profiles().keys() == {*PROFILES, "newcomer"}


def test_agents_that_share_a_tool_name_agree_on_what_it_does():
    for profile in PROFILES.values():
        assert {name: MERGED_PROFILE.tools[name].kind for name in profile.tools} == {
            n: s.kind for n, s in profile.tools.items()
        }


def test_session_headers_keep_the_order_that_stored_sessions_were_named_by():
    first = b"x-session-id x-claude-code-session-id session-id session_id thread-id conversation_id"
    later = b"x-opencode-session x-session-affinity x-openwebui-chat-id x-grok-conv-id"
    assert SESSION_HEADERS[:10] == first.split() + later.split()
