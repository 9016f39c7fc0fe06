"""Files behind URLs, read like local ones through a disk cache."""
