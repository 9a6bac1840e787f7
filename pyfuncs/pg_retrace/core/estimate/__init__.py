"""Missing values and their radius: the smoother, the timing along the route, and their fusion."""
