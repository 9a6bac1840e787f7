"""Real trips with some fixes hidden, a score for restoring them, and six peers. See README.md."""
