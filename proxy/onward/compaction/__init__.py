"""Deciding what a view holds: the policy, pruning, folding, checkpoints."""
