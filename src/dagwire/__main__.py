from dagwire.cli import main

main(prog_name="dagwire")
