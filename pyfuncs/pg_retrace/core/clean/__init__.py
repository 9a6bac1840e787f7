"""Verdicts on times, positions and speeds; trips and stops."""
