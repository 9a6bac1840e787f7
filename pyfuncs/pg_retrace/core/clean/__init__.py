"""Verdicts on times, positions and speeds; tracks and stops."""
