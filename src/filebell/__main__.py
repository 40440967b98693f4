from filebell.cli.main import main

main()
