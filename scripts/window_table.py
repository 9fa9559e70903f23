"""Writes proxy/onward/limits/windows.json from LiteLLM's model_prices_and_context_window.json or models.dev's api.json.

    python scripts/window_table.py FILE [--output PATH]

Only a model's own maker is believed: resellers serve the same name with other windows. models.dev separates the
total window from the input limit. LiteLLM has one number that is sometimes either, so it is taken as the total,
which errs towards compacting early, except where the maker is known to limit input separately.
"""

import argparse
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Limits = tuple[int | None, int | None]  # total, input

OUTPUT = Path(__file__).resolve().parents[1] / "proxy" / "onward" / "limits" / "windows.json"
LITELLM = {
    "source": "LiteLLM, model_prices_and_context_window.json",
    "licence": "MIT, Copyright (c) 2023 Berri AI",
}
MODELS_DEV = {"source": "models.dev, api.json", "licence": "MIT, Copyright (c) models.dev"}

# By both sources' names. Where two list a model, the earlier one holds: the later may only resell it.
MAKERS = (
    *("openai", "anthropic", "gemini", "google", "xai", "deepseek", "moonshot", "moonshotai", "zai", "minimax"),
    *("mistral", "codestral", "cohere_chat", "cohere", "ai21", "xiaomi_mimo", "dashscope", "alibaba"),
)
# These keep 128,000 tokens of the window for output, and LiteLLM gives now one figure, now the other.
OPENAI_SPLITS: tuple[Limits, ...] = ((400_000, 272_000), (1_050_000, 922_000))


def from_litellm(data: dict[str, Any]) -> Iterator[tuple[str, str, Limits]]:
    for name, entry in data.items():
        maker, size = entry.get("litellm_provider"), entry.get("max_input_tokens")
        if entry.get("mode") not in ("chat", "responses") or not isinstance(size, int):
            continue
        limits: Limits = (size, None)
        if maker == "openai":
            limits = next((split for split in OPENAI_SPLITS if size in split), limits)
        elif maker == "gemini":
            limits = (None, size)
        yield maker, name, limits


def from_models_dev(data: dict[str, Any]) -> Iterator[tuple[str, str, Limits]]:
    for maker, provider in data.items():
        for name, entry in provider["models"].items():
            limit = entry.get("limit", {})
            yield maker, name, (limit.get("context") or None, limit.get("input") or None)


def build(data: dict[str, Any]) -> str:
    """The file's text, one model to a line so that an update reads as a diff."""
    is_models_dev = all("models" in entry for entry in data.values())
    rows = [row for row in (from_models_dev if is_models_dev else from_litellm)(data) if row[0] in MAKERS]
    models: dict[str, Limits] = {}
    for _, name, limits in sorted(rows, key=lambda row: MAKERS.index(row[0])):
        bare = name.lower().rpartition("/")[2]
        if any(limits) and re.fullmatch(r"[\w.-]+", bare):
            models.setdefault(bare, limits)
    if not models:
        raise SystemExit("No models found: expected a LiteLLM or models.dev file.")
    head = json.dumps({**(MODELS_DEV if is_models_dev else LITELLM), "columns": ["total", "input"]})
    lines = ",\n".join(f'"{name}":{json.dumps(models[name], separators=(",", ":"))}' for name in sorted(models))
    return f'{head[:-1]}, "models": {{\n{lines}\n}}}}\n'


def main() -> None:
    parser = argparse.ArgumentParser(description="Generate the bundled table of hosted models' windows.")
    parser.add_argument("file", type=Path, help="a LiteLLM or models.dev JSON file")
    parser.add_argument("--output", type=Path, default=OUTPUT)
    arguments = parser.parse_args()
    arguments.output.write_text(build(json.loads(arguments.file.read_bytes())), encoding="utf-8")


if __name__ == "__main__":
    main()
