"""A simulated town and its fleet, for the demo, tests and benchmarks. The same seed gives the same data."""
