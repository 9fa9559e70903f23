"""Choosing which of the client's fields a summary call keeps.

A summary call keeps all that it can, even unknown fields, because any field may decide where the data is allowed to go,
who pays, or whether the provider's cache serves the call. The tables below name the exceptions.

There is one function for each kind of summary call, from the most fields to the fewest: `cache_sharing_fields`,
`standalone_fields` and `other_provider_fields`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from itertools import starmap
from typing import Any

from onward.adapters.apis.converse import NATIVE_FIELDS
from onward.adapters.apis.gemini import snake_case
from onward.adapters.apis.ollama import BRIDGING_KEEP_ALIVE, unloads_at_once
from onward.adapters.base import Adapter
from onward.adapters.envelope import decode_field
from onward.adapters.request import Request
from onward.json_codec import JsonObject, decode_lossless, dig, encode_json, get_list, get_object, get_str

EncodedFields = dict[str, bytes]


def _names(*groups: str) -> frozenset[str]:
    """Return the names in some space-separated lists."""
    return frozenset(" ".join(groups).split())


# These are never kept, since each would make the reply something other than a whole summary in plain text.
_SAMPLING_FIELDS = _names(
    "temperature top_p top_k min_p typical_p seed n best_of logit_bias logprobs top_logprobs",
    "frequency_penalty presence_penalty repetition_penalty repeat_penalty min_tokens ignore_eos n_predict",
    "repeat_last_n mirostat mirostat_eta mirostat_tau tfs_z",
    "stop stop_sequences stop_token_ids",
)
DROPPED_FIELDS = _SAMPLING_FIELDS | _names(
    # A shape for the output
    "format response_format output_format grammar json_schema regex ebnf structured_outputs structural_tag",
    "guided_json guided_regex guided_choice guided_grammar modalities audio image prediction",
    # Another kind of turn
    "continue_final_message add_generation_prompt web_search_options plugins compaction",
    # What belongs to the client's one call, such as Gemini's token for resuming a generation
    "background background_options thread resumption fallback_credit_token diagnostics",
    "continuationToken continuation_token",
)
_DROPPED_GEMINI_OPTIONS = _names(
    "temperature topP topK seed candidateCount stopSequences presencePenalty frequencyPenalty",
    "responseMimeType responseSchema responseJsonSchema responseFormat responseModalities responseLogprobs logprobs",
)
_DROPPED_GENERATION_CONFIG = (*_DROPPED_GEMINI_OPTIONS, *map(snake_case, _DROPPED_GEMINI_OPTIONS))
# These are dropped for the same reason, from within a field that is otherwise kept.
DROPPED_SUBFIELDS = {
    "text": ("format",),
    "output_config": ("format",),
    "generationConfig": _DROPPED_GENERATION_CONFIG,
    "generation_config": _DROPPED_GENERATION_CONFIG,
    "options": tuple(_SAMPLING_FIELDS),  # Ollama loads the model again if `num_ctx` or a like option is missing.
    "inferenceConfig": ("temperature", "topP", "topK", "stopSequences"),
    "outputConfig": ("textFormat",),
    "prompt_cache_options": ("prewarm", "comparison_response_id"),
}

# These add to the client's prompt or cache it. A standalone call has a prompt of its own, and no use for the cache.
PROMPT_FIELDS = _names(
    "system instructions prompt tools functions tool_choice function_call parallel_tool_calls max_tool_calls",
    "mcp_servers container context_management include cache_control prompt_cache_options prompt_cache_key",
    "systemInstruction system_instruction toolConfig tool_config promptVariables",
    "documents data_sources cachedContent cached_content chat_template system_prompt",
)
# These are kept even when they hold a sentence, which in an unknown field is taken as a sign of a prompt.
NON_PROMPT_FIELDS = _names(
    "user safety_identifier metadata litellm_metadata requestMetadata labels tags provider chat_template_kwargs"
)
_SENTENCE = re.compile(rb'[^\s"](?: [^\s"]{1,40}){3}|[\x80-\xff]{24}|(?:\\u\w{4}){8}')  # Four words, or as much CJK.

# These set how long the model thinks or how much it writes.
EFFORT_FIELDS = _names(
    "thinking reasoning reasoning_effort output_config text verbosity speed generationConfig generation_config",
    "outputConfig reasoningConfig reasoning_config",
)
# These are the switches of a model's chat template, which can turn thinking off.
TEMPLATE_SWITCH_FIELDS = _names("chat_template_kwargs enable_thinking think")
# These route a call to other models than the one that it names.
FALLBACK_MODEL_FIELDS = _names("models fallbacks")
# Bedrock refuses these for a model that does not have what they ask for.
BEDROCK_MODEL_FIELDS = _names(NATIVE_FIELDS, "additionalModelResponseFieldPaths performanceConfig")
MODEL_SPECIFIC_FIELDS = EFFORT_FIELDS | TEMPLATE_SWITCH_FIELDS | FALLBACK_MODEL_FIELDS | BEDROCK_MODEL_FIELDS

# This field holds switches, but also documents and instructions for the template to insert.
TEMPLATE_ARGUMENTS_FIELD = "chat_template_kwargs"
_TEMPLATE_MODES = _names("reasoning_effort reasoning_mode thinking_mode")  # Each takes one of a few fixed words.
_EFFORT_KEYS = ("type", "effort", "enabled", "thinkingBudget", "thinking_budget", "thinkingLevel", "thinking_level")
_OFF_VALUES = ("none", "minimal", "MINIMAL", "disabled", False)  # False also equals a budget of 0.
_GEMINI_FORCES_TOOL = re.compile(rb'"mode"\s*:\s*"(?i:any)"')


def cache_sharing_fields(request: Request) -> EncodedFields:
    """Return the fields of a summary call that repeats the view, so that the provider's cache serves it."""
    return _clean_fields(request.encoded_fields)


def standalone_fields(request: Request, *, is_same_model: bool) -> EncodedFields:
    """Return the fields of a summary call that sends the history as text to the client's own provider."""
    kept = _without_prompt_or_effort(cache_sharing_fields(request))
    if TEMPLATE_ARGUMENTS_FIELD in kept:
        switches = _template_switches(request.field_value(TEMPLATE_ARGUMENTS_FIELD))
        kept[TEMPLATE_ARGUMENTS_FIELD] = encode_json(switches)
    if not is_same_model:
        return {name: raw for name, raw in kept.items() if name not in MODEL_SPECIFIC_FIELDS}
    return kept


def other_provider_fields(request: Request, adapter: Adapter) -> EncodedFields:
    """Return the fields of a summary call to another provider.

    That provider would not know the client's fields, and must not learn who the user is.
    """
    names = ("model", "stream", "stream_options", *adapter.output_cap_fields)
    return {name: request.encoded_fields[name] for name in names if name in request.encoded_fields}


def has_prompt_fields(request: Request) -> bool:
    """Return whether any field besides the messages adds to the prompt, as a system prompt or a tool does."""
    template_arguments = request.field_value(TEMPLATE_ARGUMENTS_FIELD)
    if template_arguments and template_arguments != _template_switches(template_arguments):
        return True
    return any(_may_be_in_prompt(name, raw) for name, raw in cache_sharing_fields(request).items())


def _clean_fields(fields: Mapping[str, bytes]) -> EncodedFields:
    """Return the fields without all that would spoil a summary."""
    cleaned = {name: _clean_field(name, raw) for name, raw in fields.items() if name not in DROPPED_FIELDS}
    return {name: raw for name, raw in cleaned.items() if raw}


def _without_prompt_or_effort(fields: EncodedFields) -> EncodedFields:
    """Return the fields that neither add to the prompt nor make the model think."""
    kept = {}
    for name, raw in fields.items():
        if name == NATIVE_FIELDS:
            raw = _filter_members(raw, _without_prompt_or_effort)
        asks_for_effort = name in EFFORT_FIELDS and not _turns_effort_off(decode_field(fields, name))
        if raw and not asks_for_effort and not _may_be_in_prompt(name, raw):
            kept[name] = raw
    return kept


def _split_members(raw: bytes) -> EncodedFields:
    return {name: encode_json(value) for name, value in get_object(decode_lossless(raw)).items()}


def _filter_members(raw: bytes, select: Callable[[EncodedFields], EncodedFields]) -> bytes:
    """Treat an object's members as top-level fields, which Converse passes to the model as such. Empty if none stay."""
    kept = select(_split_members(raw))
    return encode_json({name: decode_lossless(member) for name, member in kept.items()}) if kept else b""


def _may_be_in_prompt(name: str, raw: bytes) -> bool:
    """Return whether a field is known to add to the prompt, or is unknown and holds a sentence."""
    if name == NATIVE_FIELDS:
        return any(starmap(_may_be_in_prompt, _split_members(raw).items()))
    if name in PROMPT_FIELDS:
        return True
    return name not in NON_PROMPT_FIELDS and bool(_SENTENCE.search(raw))


def _template_switches(arguments: Any) -> JsonObject:
    """Return the arguments of a chat template that cannot put the client's text into the prompt."""
    return {
        name: value
        for name, value in get_object(arguments).items()
        if isinstance(value, int) or name in _TEMPLATE_MODES
    }


def _turns_effort_off(setting: Any) -> bool:
    """Return whether the value of one of `EFFORT_FIELDS` disables thinking or reduces it to the minimum."""
    setting = dig(setting, "thinkingConfig") or dig(setting, "thinking_config") or setting
    return setting in _OFF_VALUES or any(dig(setting, key) in _OFF_VALUES for key in _EFFORT_KEYS)


def _clean_field(name: str, raw: bytes) -> bytes:
    """Remove what would spoil a summary from a field. The result is empty if nothing of the field is left."""
    if name in ("tool_choice", "function_call"):
        return b"" if _forces_tool_call(decode_lossless(raw)) else raw
    if name in ("toolConfig", "tool_config"):
        return _without_forced_tool(raw)
    if name == NATIVE_FIELDS:
        return _filter_members(raw, _clean_fields)
    if name == "context_management":
        return _without_provider_compaction(raw)
    if name == "keep_alive" and unloads_at_once(raw):
        return encode_json(BRIDGING_KEEP_ALIVE)
    if name in DROPPED_SUBFIELDS:
        return _without_subfields(raw, DROPPED_SUBFIELDS[name])
    return raw


def _forces_tool_call(choice: Any) -> bool:
    mode = get_str(choice) or get_str(choice, "mode") or get_str(choice, "type")
    return mode not in ("auto", "none")


def _without_forced_tool(raw: bytes) -> bytes:
    """Clean a `toolConfig`. Gemini's has only the choice. Converse's also has the tools, which tool calls require."""
    config = get_object(decode_lossless(raw))
    if "tools" not in config:
        return b"" if _GEMINI_FORCES_TOOL.search(raw) else raw
    if dig(config, "toolChoice", "auto") is None:
        config.pop("toolChoice", None)
    return encode_json(config)


def _without_provider_compaction(raw: bytes) -> bytes:
    """Drop the context edits that compact, which would end the turn. Those that clear results shape the cache."""
    management = decode_lossless(raw)
    edits = [edit for edit in get_list(management, "edits") if not get_str(edit, "type").startswith("compact")]
    return encode_json(management | {"edits": edits}) if edits else b""


def _without_subfields(raw: bytes, dropped: tuple[str, ...]) -> bytes:
    """Drop some members of an object. A format of plain text does no harm, so it stays."""
    value = decode_lossless(raw)
    if not isinstance(value, dict):
        return raw
    kept = {key: member for key, member in value.items() if key not in dropped or member == {"type": "text"}}
    return encode_json(kept) if kept else b""
