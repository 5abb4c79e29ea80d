from metamesh_services.cli.main import main

main()
