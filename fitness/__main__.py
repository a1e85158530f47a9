from fitness.cli.app import main

main()
