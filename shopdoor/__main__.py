from shopdoor.cli import main

main(prog_name="shopdoor")
