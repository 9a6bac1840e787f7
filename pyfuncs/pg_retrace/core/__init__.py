"""The numerical core. It takes and returns arrays, and knows nothing of PostgreSQL."""
