"""Plays a past session through a conversation, to see what Onward would have done and what that would cost."""
