"""Takes one conversation out of a benchmark's result file, as a request body that Onward's readers accept.

Each function gets the file's text, and the line number or id of the conversation if the file holds several. It raises
ValueError, LookupError or TypeError if the file is not in its format.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence

from onward.json_codec import JsonObject

_LANGGRAPH_ROLES = {"human": "user", "ai": "assistant", "tool": "tool", "system": "system"}


def read_mini_swe_agent(text: str, entry: str) -> JsonObject:
    """Read a trajectory of mini-swe-agent."""
    return _plain_conversation(json.loads(text)["messages"])


def read_swe_agent(text: str, entry: str) -> JsonObject:
    """Read a trajectory of SWE-agent."""
    return _plain_conversation(json.loads(text)["history"])


def read_roo_code(text: str, entry: str) -> JsonObject:
    """Read Roo Code's history of a task, without the summaries that Roo Code wrote."""
    return _plain_conversation([message for message in json.loads(text) if not message.get("isSummary")])


def read_nemo_gym(text: str, entry: str) -> JsonObject:
    """Read one line of NeMo Gym's rollouts, which holds a Responses request and all that followed it."""
    rollout = json.loads(text.split("\n")[int(entry) - 1])
    request = rollout["responses_create_params"]
    return {"input": request["input"] + rollout["response"]["output"], "tools": request.get("tools") or []}


def read_nemo_gym_text(text: str, entry: str) -> JsonObject:
    """Read a rollout of an agent without native tools. NeMo Gym logs its commands as tool calls, which are undone."""
    messages = []
    for item in read_nemo_gym(text, entry)["input"]:
        if item.get("type") == "function_call_output":
            messages.append({"role": "user", "content": item["output"]})
        elif "role" in item:
            content = item["content"]
            if isinstance(content, list):
                content = "\n".join(part["text"] for part in content)
            messages.append({"role": item["role"], "content": content})
    return _plain_conversation(messages)


def read_langgraph(text: str, entry: str) -> JsonObject:
    """Read the state of a LangGraph thread."""
    messages = []
    for logged in json.loads(text)["values"]["messages"]:
        message = {"role": _LANGGRAPH_ROLES[logged["type"]], "content": logged["content"]}
        if reasoning := logged.get("additional_kwargs", {}).get("reasoning_content"):
            message["reasoning_content"] = reasoning
        if calls := logged.get("tool_calls"):
            message["tool_calls"] = [_tool_call(call["id"], call["name"], call["args"]) for call in calls]
        if logged["type"] == "tool":
            message["tool_call_id"] = logged["tool_call_id"]
        messages.append(message)
    return {"messages": messages}


def read_tau2_bench(text: str, entry: str) -> JsonObject:
    """Read one simulation of tau2-bench as its agent saw it, which is without the customer's own tool calls."""
    results = json.loads(text)
    simulations = {simulation["id"]: simulation for simulation in results["simulations"]}
    messages: list[JsonObject] = [{"role": "system", "content": results["info"]["environment_info"]["policy"]}]
    for logged in simulations[entry]["messages"]:
        calls = logged.get("tool_calls")
        if logged.get("requestor") == "user" or (calls and logged["role"] == "user"):
            continue
        message = {"role": logged["role"], "content": logged["content"]}
        if calls:
            message["tool_calls"] = [_tool_call(call["id"], call["name"], call["arguments"]) for call in calls]
        if logged["role"] == "tool":
            message["tool_call_id"] = logged["id"]
        messages.append(message)
    return {"messages": messages}


READERS: dict[str, Callable[[str, str], JsonObject]] = {
    "langgraph": read_langgraph,
    "mini-swe-agent": read_mini_swe_agent,
    "nemo-gym": read_nemo_gym,
    "nemo-gym-text": read_nemo_gym_text,
    "roo-code": read_roo_code,
    "swe-agent": read_swe_agent,
    "tau2-bench": read_tau2_bench,
}


def _plain_conversation(logged: Sequence[JsonObject]) -> JsonObject:
    """Return messages without the agent's own fields. What follows the last reply was never sent to the model."""
    messages = [{"role": message["role"], "content": message["content"]} for message in logged]
    while messages[-1]["role"] != "assistant":
        messages.pop()
    return {"messages": messages}


def _tool_call(call_id: str, name: str, arguments: JsonObject) -> JsonObject:
    function = {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False)}
    return {"id": call_id, "type": "function", "function": function}
