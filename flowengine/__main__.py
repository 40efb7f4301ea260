from flowengine.cli import main

main(prog_name="flow")
