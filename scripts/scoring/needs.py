"""Works out what the real agent needed to have in view at each call, from what that agent did next."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

from onward.json_codec import JsonObject
from scoring.messages import arguments_text, content_text, find_names, full_text, remove_spaces, tool_calls
from scoring.recording import Recording

RECENT_STEPS = 3  # Any proxy keeps so many steps, so what they hold is not scored.
MIN_LINE_CHARACTERS = 25  # A model could guess a shorter line.
SHORT_REQUEST_CHARACTERS = 120  # A shorter request, such as "fix 2 and 3", depends on the reply before it.
END_CHARACTERS = 200  # A text counts as in view if so much of each of its ends is.

_HARNESS_NOTE = re.compile(r"<(environment_details|system-reminder)>.*?</\1>", re.DOTALL)
# This matches a line number, the file and line of a search hit, or the sign of a line in a diff.
_LINE_PREFIX = re.compile(r"^(?:\s*\d+[\t→:|-]|[\w./-]+[:-]\d+[:-]|[+-])")


@dataclass(frozen=True, slots=True)
class Needs:
    """What one call should have in view. No text here has white space.

    Attributes:
        names: The paths, symbols and ids that the reply uses, and that last occurred before the recent steps.
        lines: The same for whole lines, such as the old text of an edit.
        user_texts: Each message that the user has written so far.
        assistant_texts: Each long text that the assistant has written so far.
        answered_replies: The reply that the user's latest request answers, if that request is short.
    """

    names: set[str]
    lines: set[str]
    user_texts: list[str]
    assistant_texts: list[str]
    answered_replies: list[str]


def find_needs(recording: Recording) -> dict[int, Needs]:
    """Return the needs of each call, by the position of its reply."""
    user_indices = set(recording.user_indices)
    needs: dict[int, Needs] = {}
    reply_indices: list[int] = []
    last_seen: dict[str, int] = {}
    user_texts: list[str] = []
    assistant_texts: list[str] = []
    answered_replies: list[str] = []
    for index, message in enumerate(recording.messages):
        own_text = remove_harness_notes(content_text(message))
        if message["role"] == "assistant":
            reply_indices.append(index)
            recent_start = reply_indices[max(0, len(reply_indices) - 1 - RECENT_STEPS)]
            action = _action_text(message)
            needs[index] = Needs(
                names={name for name in find_names(action) if last_seen.get(name, index) < recent_start},
                lines={line for line in find_lines(action) if last_seen.get(line, index) < recent_start},
                user_texts=list(user_texts),
                assistant_texts=list(assistant_texts),
                answered_replies=answered_replies,
            )
            if len(remove_spaces(own_text)) >= END_CHARACTERS:
                assistant_texts.append(remove_spaces(own_text))
        elif index in user_indices:
            user_texts.append(remove_spaces(own_text))
            previous_reply = recording.messages[reply_indices[-1]] if reply_indices else {}
            answered_replies = _find_answered_replies(own_text, previous_reply)
        text = full_text(message)
        last_seen |= dict.fromkeys(find_lines(text).union(find_names(text)), index)
    return needs


def find_lines(text: str) -> set[str]:
    """Return the lines of a text that are too long to guess, without white space, line numbers or diff signs."""
    lines = (remove_spaces(_LINE_PREFIX.sub("", line)) for line in text.split("\n"))
    return {line for line in lines if len(line) >= MIN_LINE_CHARACTERS}


def has_both_ends(text: str, is_in_view: Callable[[str], bool]) -> bool:
    """Return whether the start and the end of a text are in view, verbatim."""
    return is_in_view(text[:END_CHARACTERS]) and is_in_view(text[-END_CHARACTERS:])


def remove_harness_notes(text: str) -> str:
    """Return a message's text without the notes that an agent's harness adds to it."""
    return _HARNESS_NOTE.sub("", text)


def _action_text(reply: JsonObject) -> str:
    """Return what a reply does: its tool arguments, or else its fenced code."""
    arguments = [arguments_text(call) for call in tool_calls(reply)]
    return "\n".join(arguments or content_text(reply).split("```")[1::2])


def _find_answered_replies(request: str, previous_reply: JsonObject) -> list[str]:
    text = remove_spaces(content_text(previous_reply))
    if not text or tool_calls(previous_reply) or len(request.strip()) >= SHORT_REQUEST_CHARACTERS:
        return []
    return [text]
