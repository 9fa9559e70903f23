import json
import random
import tomllib
from pathlib import Path

import json5
import pytest

from onward.errors import SettingError
from onward.service.config_edits import ConfigText

URL = "http://127.0.0.1:8787/routes/agent"
JSON_FILE = Path("settings.json")
TOML_FILE = Path("config.toml")
VARIABLE = ("env", "ANTHROPIC_BASE_URL")
TOP_KEY = ("openai_base_url",)
PROVIDER_KEY = ("model_providers", "mine", "base_url")

JSON_TEXTS = [
    "",
    "\n",
    "{}",
    "{\n}\n",
    '{"model":"opus","apiKey":"SECRET"}',
    '{\n\t"env": {},\n\t"hooks": [{"env": {"a": "}"}}]\n}',
    '{\n    "env": {\n        "TOKEN": "SECRET"\n    }\n}\n',
    '{\n  "env": {\n    "A": "caf\\u00e9 \\" //",\n    "ANTHROPIC_BASE_URL": "https:\\/\\/gateway.test"\n  }\n}\n',
    '{"env": {"ANTHROPIC_BASE_URL": ""}}',
    '{"env": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:8787"}}',
    '{"env": {"A": "1"}, "env": {"B": "2"}}',
    '// Mine {\n{ // a note, }\n  /* "env": {} */ "model": "opus",\n}\n',
    "{env: {'A': 'x'}}",
]
TOML_TEXTS = [
    (TOP_KEY, ""),
    (TOP_KEY, "# only a comment"),
    (TOP_KEY, 'model = "gpt"'),
    (TOP_KEY, 'model = "gpt"  # mine\n\n# About tools\n[tools]\ntoken = "SECRET"\n'),
    (TOP_KEY, "[tools]\nweb = true\n"),
    (TOP_KEY, "  analytics.enabled = false\n[[hooks]]\na = 1\n"),
    (TOP_KEY, "openai_base_url   = 'https://gateway.test/v1'   # company\n"),
    (PROVIDER_KEY, "[model_providers.mine]\nbase_url = 'https://gateway.test'\nkey = 'SECRET'\n"),
    (PROVIDER_KEY, 'model_providers.mine = { name = "Mine", base_url = "https://gateway.test", key = "SECRET" }'),
    (PROVIDER_KEY, '[model_providers.a]\nx = 1\n[tools]\n[model_providers."mine"]\nrequires_openai_auth = true\n'),
]
FILES = [(JSON_FILE, VARIABLE, text) for text in JSON_TEXTS] + [(TOML_FILE, *case) for case in TOML_TEXTS]


@pytest.mark.parametrize(("path", "keys", "plain"), FILES)
def test_an_edit_changes_one_value_and_is_undone_to_the_byte(path, keys, plain):
    for text in (plain, "\ufeff" + plain, plain.replace("\n", "\r\n")):
        edited, edit = ConfigText(path, text).set(keys, URL)
        assert ConfigText(path, edited).get(keys) == URL
        assert edited.startswith("\ufeff") == text.startswith("\ufeff")
        assert "\r\n" not in text or edited.count("\n") == edited.count("\r\n")
        assert "SECRET" not in repr(edit)
        assert ConfigText(path, edited).revert(edit) == text


@pytest.mark.parametrize("text", JSON_TEXTS)
@pytest.mark.parametrize("adds_variable", [False, True])
def test_undoing_keeps_what_the_agent_changed_when_it_rewrote_the_file(text, adds_variable):
    edited, edit = ConfigText(JSON_FILE, text).set(VARIABLE, URL)
    rewritten = json5.loads(edited) | {"theme": "dark"}
    expected = json5.loads(text.strip() or "{}") | {"theme": "dark"}
    if adds_variable:
        rewritten["env"]["NEW"] = "1"
        expected.setdefault("env", {})["NEW"] = "1"
    restored = ConfigText(JSON_FILE, json.dumps(rewritten, indent=3, sort_keys=True)).revert(edit)
    assert json.loads(restored) == expected


def test_undoing_keeps_later_comments_and_keys_in_toml():
    edited, edit = ConfigText(TOML_FILE, 'model = "gpt"\n').set(TOP_KEY, URL)
    edited = "# New\n" + edited.replace("url = ", "url=") + "[tools]\nweb = true\n"
    restored = ConfigText(TOML_FILE, edited).revert(edit)
    assert restored.startswith("# New\n")
    assert tomllib.loads(restored) == {"model": "gpt", "tools": {"web": True}}


def test_the_value_is_removed_wherever_the_user_has_moved_it_among_comments():
    _, edit = ConfigText(JSON_FILE, '{"env": {}}').set(VARIABLE, URL)
    gaps = ["", " ", "\n  ", ' // a "note", }\n', " /* , */ "]
    for seed in range(60):
        rng = random.Random(seed)
        others = {name: name for name in "ab"[: rng.randrange(3)]}
        members = [*others.items(), (VARIABLE[1], URL)]
        rng.shuffle(members)
        listed = ",".join(f'{rng.choice(gaps)}"{key}" : "{value}"{rng.choice(gaps)}' for key, value in members)
        text = f'{{"env": {{{listed}{rng.choice(["", ","])}}}}}'
        restored = ConfigText(JSON_FILE, text).revert(edit)
        assert json5.loads(restored) == {"env": others}, text
        assert (restored.count("// a"), restored.count("/*")) == (text.count("// a"), text.count("/*"))


@pytest.mark.parametrize(
    "text", ['{"env": []}', '{"env": null}', '{"env": {"ANTHROPIC_BASE_URL": 5}}', "[1]", "[]", "{"]
)
def test_a_file_of_another_shape_is_refused_by_name(text):
    with pytest.raises(SettingError, match=r"settings\.json"):
        ConfigText(JSON_FILE, text).set(VARIABLE, URL)
