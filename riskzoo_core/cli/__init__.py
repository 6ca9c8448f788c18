"""The command line. Its modules import nothing heavy at their top."""
