"""A package of its own, since trackintel installs another of this name among the peers."""
