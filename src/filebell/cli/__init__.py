"""The command line. Commands import the engine inside their bodies, so `--help` is quick."""
