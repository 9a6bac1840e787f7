"""Administration from outside the server: private clusters, installation and road import."""
