"""The road graph, and the roads near a point."""
