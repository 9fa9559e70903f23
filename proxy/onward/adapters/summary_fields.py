"""Which of the client's fields a summary call keeps.

It keeps all that it can, unknown fields too, because any of them may decide where the data may go, who pays, or
whether the provider's cache serves it. The tables name the exceptions.
"""

from __future__ import annotations

import re
from typing import Any

from onward.adapters.base import Adapter
from onward.adapters.envelope import Envelope
from onward.json_codec import decode_lossless, dig, encode_json, get_list, get_str

Fields = dict[str, bytes]


def _names(*groups: str) -> frozenset[str]:
    return frozenset(" ".join(groups).split())


# Never kept: each would make the reply something other than a whole summary in plain text.
SPOILING = _names(
    "temperature top_p top_k min_p typical_p seed n best_of logit_bias logprobs top_logprobs",  # sampling
    "frequency_penalty presence_penalty repetition_penalty repeat_penalty min_tokens ignore_eos n_predict",
    "stop stop_sequences stop_token_ids",
    "response_format output_format grammar json_schema regex ebnf structured_outputs structural_tag",  # a shape
    "guided_json guided_regex guided_choice guided_grammar modalities audio image prediction",
    "continue_final_message add_generation_prompt web_search_options plugins compaction",  # another kind of turn
    "background background_options thread resumption fallback_credit_token diagnostics",  # of that one call
    "continuationToken continuation_token",  # resumes one generation of Gemini's
)
_GEMINIS = _names(
    "temperature topP topK seed candidateCount stopSequences presencePenalty frequencyPenalty",
    "responseMimeType responseSchema responseJsonSchema responseFormat responseModalities responseLogprobs logprobs",
)
_GENERATION = (*_GEMINIS, *(re.sub("[A-Z]", r"_\g<0>", name).lower() for name in _GEMINIS))
SPOILING_WITHIN = {
    "text": ("format",),
    "output_config": ("format",),
    "generationConfig": _GENERATION,
    "generation_config": _GENERATION,
    "prompt_cache_options": ("prewarm", "comparison_response_id"),
}
# A transcript as text has a prompt of its own, and nothing to gain from the cache.
OF_THE_PROMPT = _names(
    "system instructions prompt tools functions tool_choice function_call parallel_tool_calls max_tool_calls",
    "mcp_servers container context_management include cache_control prompt_cache_options prompt_cache_key",
    "systemInstruction system_instruction toolConfig tool_config",
    "documents data_sources cachedContent cached_content chat_template system_prompt",
)
NOT_OF_THE_PROMPT = _names("user safety_identifier metadata litellm_metadata labels tags provider chat_template_kwargs")
_SENTENCE = re.compile(rb'[^\s"](?: [^\s"]{1,40}){3}|[\x80-\xff]{24}|(?:\\u\w{4}){8}')  # four words, or as much in CJK
EFFORT = _names(
    "thinking reasoning reasoning_effort output_config text verbosity speed generationConfig generation_config"
)
SWITCHES = _names("chat_template_kwargs enable_thinking think")  # templates' own, which can turn thinking off
ROUTES = _names("models fallbacks")  # to other models than the one named
TEMPLATE_ARGUMENTS = "chat_template_kwargs"  # switches, but also documents and instructions for the template to insert
_DIALS = ("type", "effort", "enabled", "thinkingBudget", "thinking_budget", "thinkingLevel", "thinking_level")
_TEMPLATE_MODES = _names("reasoning_effort reasoning_mode thinking_mode")  # each takes one of a few fixed words
_OFF = ("none", "minimal", "MINIMAL", "disabled", False)  # the last also equals a budget of 0


def cache_sharing_fields(envelope: Envelope) -> Fields:
    """The fields of a summary call that repeats the view, so that the provider's cache serves it."""
    kept = {name: _harmless(name, raw) for name, raw in envelope.fields.items() if name not in SPOILING}
    return {name: raw for name, raw in kept.items() if raw}


def has_prompt_fields(envelope: Envelope) -> bool:
    """Return whether any field besides the messages adds to the prompt, as a system prompt or a tool does."""
    arguments = envelope.field_value(TEMPLATE_ARGUMENTS)
    has_template_text = bool(arguments) and arguments != _switches_among(arguments)
    return has_template_text or any(
        _may_be_in_prompt(name, raw) for name, raw in cache_sharing_fields(envelope).items()
    )


def standalone_fields(envelope: Envelope, *, is_same_model: bool) -> Fields:
    """For a transcript as text, sent to the same provider."""
    kept = {name: raw for name, raw in cache_sharing_fields(envelope).items() if not _may_be_in_prompt(name, raw)}
    if TEMPLATE_ARGUMENTS in kept:
        kept[TEMPLATE_ARGUMENTS] = encode_json(_switches_among(envelope.field_value(TEMPLATE_ARGUMENTS)))
    if not is_same_model:
        return {name: raw for name, raw in kept.items() if name not in EFFORT | SWITCHES | ROUTES}
    return {name: raw for name, raw in kept.items() if name not in EFFORT or _is_off(envelope.field_value(name))}


def other_provider_fields(envelope: Envelope, dialect: Adapter) -> Fields:
    """Another provider would not know the client's fields, and is not to learn who its user is."""
    names = ("model", "stream", "stream_options", *dialect.output_cap_fields)
    return {name: envelope.fields[name] for name in names if name in envelope.fields}


def _may_be_in_prompt(name: str, raw: bytes) -> bool:
    """Return whether a field is known to add to the prompt, or is unknown and holds a sentence."""
    return name in OF_THE_PROMPT or (name not in NOT_OF_THE_PROMPT and bool(_SENTENCE.search(raw)))


def _switches_among(arguments: Any) -> dict[str, Any]:
    """Return the arguments of a chat template that cannot put the client's text into the prompt."""
    if not isinstance(arguments, dict):
        return {}
    return {name: value for name, value in arguments.items() if isinstance(value, int) or name in _TEMPLATE_MODES}


def _is_off(setting: Any) -> bool:
    setting = dig(setting, "thinkingConfig") or dig(setting, "thinking_config") or setting
    return any(each in _OFF for each in (setting, *(dig(setting, name) for name in _DIALS)))


def _harmless(name: str, raw: bytes) -> bytes:
    """The field without what would spoil a summary; empty if that leaves nothing."""
    if name in ("tool_choice", "function_call"):
        choice = decode_lossless(raw)
        return (
            raw if (get_str(choice) or get_str(choice, "mode") or get_str(choice, "type")) in ("auto", "none") else b""
        )
    if name in ("toolConfig", "tool_config"):
        return b"" if re.search(rb'"mode"\s*:\s*"(?i:any)"', raw) else raw
    if name == "context_management":  # edits that clear results shape the cached prompt; compaction would end the turn
        edits = [
            edit for edit in get_list(decode_lossless(raw), "edits") if not get_str(edit, "type").startswith("compact")
        ]
        return encode_json(decode_lossless(raw) | {"edits": edits}) if edits else b""
    if name in SPOILING_WITHIN and isinstance(value := decode_lossless(raw), dict):
        rest = {
            key: item for key, item in value.items() if key not in SPOILING_WITHIN[name] or item == {"type": "text"}
        }
        return encode_json(rest) if rest else b""
    return raw
