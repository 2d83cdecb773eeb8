from berth_cli.main import main

main(prog_name="berth")
