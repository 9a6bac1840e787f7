"""Repair vehicle GPS data inside PostgreSQL."""

__version__ = "0.3.0"
