"""The order of messages that Anthropic's Messages API and Bedrock's Converse both demand.

Tool results are blocks of the next user message, and must come first in it. The roles must alternate. A system message
within the history must follow a user message and precede an assistant message.
"""

from __future__ import annotations

from abc import abstractmethod
from itertools import groupby
from typing import Any

from onward.adapters.base import ASSISTANT_FILLER, OMISSION_FILLER, Adapter
from onward.adapters.reasoning import REASONING_PLACEHOLDER
from onward.errors import UnknownRequestShape
from onward.history.message import Part, Role
from onward.json_codec import JsonObject, dig, get_str

ROLES = {"system": Role.SYSTEM, "user": Role.USER, "assistant": Role.ASSISTANT}
# This fills a system message of which only the settings are left, because gateways refuse one without content.
SETTINGS_PLACEHOLDER = "[Earlier settings still apply.]"


class AlternatingAdapter(Adapter):
    """The base of the adapters for APIs in which the user and the assistant take turns to send a list of blocks."""

    @abstractmethod
    def is_tool_result(self, block: Any) -> bool:
        """Return whether a block is the result of a tool call."""

    def read_role(self, item: JsonObject) -> Role:
        """Return an item's role. Raises UnknownRequestShape."""
        role = ROLES.get(get_str(item, "role"))
        if role is None:
            raise UnknownRequestShape("a message has an unknown role")
        return role

    def user_message(self, blocks: list[JsonObject]) -> JsonObject:
        """Build a user item, whose content is always a list of blocks."""
        return {"role": "user", "content": blocks}

    def assistant_filler(self) -> JsonObject:
        """Build the item that stands between two others where the assistant has to speak."""
        return {"role": "assistant", "content": [self.text_block(ASSISTANT_FILLER)]}

    def placeholder_block(self, item: JsonObject) -> JsonObject:
        """Build the block for an item that has lost all of its content."""
        return self.text_block(SETTINGS_PLACEHOLDER if item["role"] == "system" else REASONING_PLACEHOLDER)

    def restore_part(self, item: JsonObject, part: Part) -> JsonObject:
        """Build an assistant item that holds only the part's block."""
        return {"role": "assistant", "content": [dig(item, *part.path)]}

    def order_step(self, step: list[JsonObject]) -> list[JsonObject]:
        """Merge neighbouring items of one role, and put tool results first within each."""
        ordered = []
        for role, group in groupby(step, key=lambda item: item["role"]):
            items = list(group)
            if role == "user" or (role == "assistant" and len(items) > 1):
                blocks = [block for item in items for block in self.content_blocks(item)]
                if role == "user":
                    blocks.sort(key=lambda block: not self.is_tool_result(block))
                ordered.append(self.with_blocks(items[0], blocks))
            else:
                ordered += items
        return ordered

    def order_sticky_items(self, items: list[JsonObject]) -> list[JsonObject]:
        """Add fillers, so that the user speaks first, the assistant last, and each system message stands between."""
        ordered: list[JsonObject] = []
        for item in self.order_step(items):
            role = item["role"]
            previous_role = ordered[-1]["role"] if ordered else None
            if ordered and role != "assistant":
                ordered += self.fillers_before_user(ordered[-1])
            system_needs_user = role == "system" and previous_role != "user"
            assistant_is_first = role == "assistant" and previous_role is None
            if system_needs_user or assistant_is_first:
                ordered.append(self.user_text_message(OMISSION_FILLER))
            ordered.append({name: value for name, value in item.items() if name != "clear_at"})
        if ordered[-1]["role"] != "assistant":
            ordered.append(self.assistant_filler())
        return ordered

    def fillers_before_user(self, previous: JsonObject) -> list[JsonObject]:
        """Return an assistant message if `previous` is a system message."""
        if previous.get("role") == "system":
            return [self.assistant_filler()]
        return []
