from pilotage.onboard.cli import main

main(prog_name="pilotage")
