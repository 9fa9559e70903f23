"""Scores a proxy by replaying recorded sessions through it. This package is not part of the wheel."""
