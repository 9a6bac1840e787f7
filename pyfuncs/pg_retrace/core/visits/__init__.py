"""Who was at a place, and when."""
