"""From history to trips, and from trips to a fitted model."""
