"""Repair vehicle GPS data inside PostgreSQL."""

__version__ = "0.2.0"
