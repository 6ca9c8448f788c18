"""How the ``table`` dataset divides its rows and chooses its columns."""
