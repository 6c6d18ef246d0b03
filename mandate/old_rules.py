"""What only the audit of old journals needs: how earlier versions of the rules differed."""

from mandate.walls import DEFAULT_WALLS, NO_WALLS, Walls


def default_walls(version: int) -> Walls:
    """The walls of a client whose section of the policy sets none."""
    return NO_WALLS if version < 4 else DEFAULT_WALLS
