"""How the worth of a past step falls with its age."""

HALF_LIFE_STEPS = 10  # about one round of reading, editing and testing


def fading(age: int) -> float:
    """Return a factor from 1 down. It falls slowly in the long run, since agents do return to work of long ago."""
    return 1 / (1 + max(age, 0) / HALF_LIFE_STEPS)
