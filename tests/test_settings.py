import re
from pathlib import Path

import pytest

from onward.agents.tools import ToolKind, ToolSpec
from onward.errors import SettingError
from onward.settings import SETTING_NAMES, load_settings


@pytest.fixture
def from_toml(tmp_path):
    def read(text, flags=None, environment=None):
        (tmp_path / "onward.toml").write_text(text)
        return load_settings({"config": tmp_path / "onward.toml", **(flags or {})}, environment or {})

    return read


def test_flags_beat_variables_which_beat_the_file(from_toml):
    environment = {"ONWARD_PORT": "2", "ONWARD_WORKERS": "2", "ONWARD_TIMEOUT": ""}
    settings = from_toml("port = 1\nworkers = 1\ntimeout = 1", {"port": "3", "workers": None}, environment)
    assert (settings.port, settings.workers, settings.timeout) == (3, 2, 1)


def test_a_variable_can_name_the_file(tmp_path):
    (tmp_path / "mine.toml").write_text("port = 1")
    assert load_settings({}, {"ONWARD_CONFIG": str(tmp_path / "mine.toml")}).port == 1


def test_sections_and_other_spellings_are_read(from_toml):
    settings = from_toml('Max-Context = "32,000"\n[summary]\nenabled = false\napi-key = "k"\n[images]\nmax_count = 3')
    assert (settings.max_context, settings.summary, settings.summary_api_key) == (32_000, False, "k")
    assert settings.images_max_count == 3


def test_the_most_specific_window_wins(from_toml):
    settings = from_toml('context_window = 1000\n[windows]\n"q*" = 2000\n"Qwen2.5*" = {total = 4000, input = 3000}')
    windows = map(settings.window_for, ("other", "qwq", "QWEN2.5-coder"))
    assert [(window.total, window.input) for window in windows] == [(1000, None), (2000, None), (4000, 3000)]


def test_tools_are_given_specs(from_toml):
    tools = from_toml('[tools.Store]\ndoes = "edit"\npath = "where"').tools
    assert tools == {"Store": ToolSpec(ToolKind.EDIT, "where")}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("prot = 1", "`prot` in .* Did you mean port"),
        ('[summary]\nmodle = "m"', "`summary.modle` in .* Did you mean summary.model"),
        ("[summary]\nport = 1", "`summary.port` in .* above the first"),
        ("[windows]\nmax_context = 9000", "'max_context' is a setting.* above the first"),
        ("port = 70000", "`port` in .* from 0 to 65535"),
        ("workers = true", "`workers` in .* whole number"),
        ('context_window = "32k"', "`context_window` in .* whole number"),
        ("keep_recent = nan", "`keep_recent` in .* from 0 to 0.5"),
        ('shadow = "maybe"', "on or off"),
        ('scope = "mine"', "credential or shared"),
        ('upstream = "localhost:1"', "`upstream` in .* http"),
        ('store = "mysql://db"', "postgresql://"),
        ('store = "~no-such-user/onward.db"', "`store` in .* home"),
        ("[windows]\ngpt-4.1 = 9000", "name with a dot in quotes"),
        ('[tools.x]\ndoes = "fly"', "tools.x.does"),
        ("port = 1\nhost = localhost", "line 2"),
        ("port =\u00a01", "line 1, column 7"),
        ("```toml\nport = 1\n```", "line 1, column 1"),
    ],
)
def test_a_mistake_is_named(from_toml, text, message):
    with pytest.raises(SettingError, match=message):
        from_toml(text)


def test_a_mistake_is_named_as_it_was_given():
    with pytest.raises(SettingError, match=r"^--max-context must"):
        load_settings({"max_context": "x"}, {})
    with pytest.raises(SettingError, match=r"^ONWARD_PROT is not a setting"):
        load_settings({}, {"ONWARD_PROT": "1"})


def test_the_variables_that_kubernetes_adds_are_not_settings():
    links = {"ONWARD_PORT": "tcp://127.0.0.1:80", "ONWARD_SERVICE_HOST": "127.0.0.1", "ONWARD_PORT_80_TCP_PORT": "80"}
    assert load_settings({}, links).port == 8787


@pytest.mark.parametrize(
    "environment",
    [
        {"ONWARD_UPSTREAM": "http://me:hunter2@127.0.0.1"},
        {"ONWARD_UPSTREAM": "http://me:hunter2/x@127.0.0.1"},
        {"ONWARD_API_KEY": "hunter2\nmore"},
        {"ONWARD_STORE": "mysql://me:hunter2@db"},
    ],
)
def test_an_error_never_quotes_a_secret(environment):
    with pytest.raises(SettingError) as raised:
        load_settings({}, environment)
    assert "hunter2" not in str(raised.value)


def test_every_setting_is_documented():
    page = (Path(__file__).parents[1] / "docs" / "reference" / "configuration.md").read_text()
    documented = {name.replace(".", "_") for name in re.findall(r"(?m)^\| `([\w.]+)`", page)}
    assert set(SETTING_NAMES) <= documented | {"summary" for name in documented if name == "summary_enabled"}


def test_credential_headers_are_names_in_any_case():
    assert load_settings({}, {"ONWARD_CREDENTIAL_HEADERS": "X-Team-Key, x_other"}).credential_headers == (
        "x-team-key",
        "x_other",
    )
    with pytest.raises(SettingError, match="names of headers"):
        load_settings({}, {"ONWARD_CREDENTIAL_HEADERS": "X-Team-Key: secret"})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_that_were_saved_on_windows_load(tmp_path, encoding):
    (tmp_path / "prompt.txt").write_bytes("Résumé:\r\n{words} words.\r\n".encode(encoding))
    (tmp_path / "onward.toml").write_bytes("# café\r\nport = 1\r\n".encode(encoding))
    environment = {"ONWARD_SUMMARY_PROMPT": str(tmp_path / "prompt.txt")}
    settings = load_settings({"config": tmp_path / "onward.toml"}, environment)
    assert (settings.port, settings.summary_prompt) == (1, "Résumé:\n{words} words.")


@pytest.mark.parametrize("flag", ["config", "summary_prompt"])
@pytest.mark.parametrize(("name", "cause"), [("legacy", "save the file as UTF-8"), ("absent", "No such file")])
def test_a_file_that_cannot_be_read_is_named_with_the_cause(tmp_path, flag, name, cause):
    (tmp_path / "legacy").write_bytes("# café\n".encode("cp1252"))
    with pytest.raises(SettingError, match=f"{name}.*{cause}"):
        load_settings({flag: str(tmp_path / name)}, {})
