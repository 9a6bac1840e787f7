"""What history says of the roads: the cube, pace profiles and turn odds."""
