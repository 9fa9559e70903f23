"""A tool loop on boto3's Converse that knows nothing of Onward. Each argument is one user turn.

Every other call is streamed, and a cache point follows the newest message.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

import boto3
from botocore.config import Config

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
TOOL = {"toolSpec": {"name": "read_file", "description": "Reads a text file.", "inputSchema": {"json": SCHEMA}}}
CACHE_POINT = {"cachePoint": {"type": "default"}}
client = boto3.client("bedrock-runtime", config=Config(retries={"total_max_attempts": 1}))


def collect(stream):
    blocks = defaultdict(dict)
    for event in stream:
        if start := event.get("contentBlockStart"):
            blocks[start["contentBlockIndex"]] = {"toolUse": start["start"]["toolUse"] | {"input": ""}}
        if piece := event.get("contentBlockDelta"):
            block = blocks[piece["contentBlockIndex"]]
            delta = piece["delta"]
            if "toolUse" in delta:
                block["toolUse"]["input"] += delta["toolUse"]["input"]
                continue
            if "reasoningContent" in delta:
                block = block.setdefault("reasoningContent", {"reasoningText": {}})["reasoningText"]
                delta = delta["reasoningContent"]
            for name, text in delta.items():
                block[name] = block.get(name, "") + text
    for block in blocks.values():
        if "toolUse" in block:
            block["toolUse"]["input"] = json.loads(block["toolUse"]["input"])
    return {"role": "assistant", "content": list(blocks.values())}


def ask(messages):
    *earlier, newest = messages
    request = {
        "modelId": "us.anthropic.claude-sonnet-4-6",
        "system": [{"text": "You review notes."}, CACHE_POINT],
        "messages": [*earlier, newest | {"content": [*newest["content"], CACHE_POINT]}],
        "toolConfig": {"tools": [TOOL]},
        "inferenceConfig": {"maxTokens": 2048},
    }
    if len(messages) // 2 % 2:
        return collect(client.converse_stream(**request)["stream"])
    return client.converse(**request)["output"]["message"]


def run_tool(use):
    text = Path(use["input"]["path"]).read_text()
    return {"toolResult": {"toolUseId": use["toolUseId"], "content": [{"json": {"text": text}}]}}


history = []
for prompt in sys.argv[1:]:
    content = [{"text": prompt}]
    while content:
        history.append({"role": "user", "content": content})
        history.append(ask(history))
        content = [run_tool(block["toolUse"]) for block in history[-1]["content"] if "toolUse" in block]
    print(history[-1]["content"][-1]["text"])
