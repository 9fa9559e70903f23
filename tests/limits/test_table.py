"""The bundled table, and the script that writes it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from onward.limits.table import lookup_window

SCRIPT = Path(__file__).resolve().parents[2] / "scripts" / "window_table.py"


@pytest.mark.parametrize(
    ("model", "limits"),
    [
        ("gpt-4o", (128_000, None)),
        ("gpt-5", (400_000, 272_000)),
        ("gpt-5.4", (1_050_000, 922_000)),
        ("gemini-2.5-pro", (None, 1_048_576)),
        ("claude-haiku-4-5", (200_000, None)),
    ],
)
def test_the_input_limit_is_kept_apart_from_the_total(model, limits):
    assert lookup_window(model) == limits


@pytest.mark.parametrize(
    ("spelling", "model"),
    [
        ("GPT-4o", "gpt-4o"),
        ("openai/gpt-4o:online:nitro", "gpt-4o"),
        ("gpt-6.9-astra", "gpt-6.2-astra"),
        ("gpt-5.0", "gpt-5"),
        ("claude-opus-9-1-20310131", "claude-opus-5-5"),
        ("anthropic/claude-haiku-4.6", "claude-haiku-4-5"),
        ("openrouter/openai/gpt-4o", "gpt-4o"),
        ("gpt-4o-2031-01-31", "gpt-4o"),
        ("ft:gpt-4o-2024-08-06:acme::abc123", "gpt-4o"),
        ("models/gemini-2.5-pro", "gemini-2.5-pro"),
        ("anthropic/claude-haiku-4.5", "claude-haiku-4-5"),
        ("claude-haiku-4-5@20251001", "claude-haiku-4-5"),
        ("us.anthropic.claude-haiku-4-5-20251001-v1:0", "claude-haiku-4-5"),
    ],
)
def test_other_spellings_find_the_same_model(spelling, model):
    assert lookup_window(spelling) == lookup_window(model) is not None


@pytest.mark.parametrize(
    "model",
    ["", "gpt", "gpt-4-32k", "gpt-4o-distill", "gpt-4o:latest", "gpt-4o.gguf", "ollama/deepseek-r1", "/srv/gpt-4o"],
)
def test_similar_and_local_names_are_unknown(model):
    assert lookup_window(model) is None


def generate(tmp_path, data):
    source = tmp_path / "source.json"
    output = tmp_path / "windows.json"
    source.write_text(json.dumps(data))
    subprocess.run([sys.executable, SCRIPT, source, "--output", output], check=True)
    return json.loads(output.read_text())


def test_the_script_keeps_only_makers_chat_models_from_litellm(tmp_path):
    def entry(provider, size, mode="chat"):
        return {"litellm_provider": provider, "max_input_tokens": size, "mode": mode}

    data = {
        "dashscope/a": entry("dashscope", 1000),
        "deepseek/A": entry("deepseek", 64_000),
        "b": entry("openai", 400_000),
        "ollama/c": entry("ollama", 8192),
        "d": entry("openai", 8192, "embedding"),
    }
    table = generate(tmp_path, data)
    assert table["models"] == {"a": [64_000, None], "b": [400_000, 272_000]}
    assert "MIT" in table["licence"]


def test_the_script_reads_both_limits_from_models_dev(tmp_path):
    models = {"a": {"limit": {"context": 9000, "input": 7000}}, "b": {"limit": {"context": 0}}}
    table = generate(tmp_path, {"openai": {"models": models}})
    assert table["models"] == {"a": [9000, 7000]}
    assert "models.dev" in table["source"]
