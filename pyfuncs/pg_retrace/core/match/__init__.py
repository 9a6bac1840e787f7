"""From fixes to routes, and from routes to traversals."""
