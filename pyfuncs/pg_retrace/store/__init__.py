"""The versioned formats of what the database keeps as bytes."""
