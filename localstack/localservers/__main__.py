from localservers.cli import main

main(prog_name="python -m localservers")
