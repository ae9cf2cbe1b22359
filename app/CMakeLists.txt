# The command line program.
