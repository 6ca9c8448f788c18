"""The commands. Their modules import nothing heavy at their top."""
