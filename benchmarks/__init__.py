"""Speed and memory, as ratios to peers in the same run. Start with `make bench`."""
