"""Hot folders: a job takes its files out of the source, and puts them away when it ends."""
