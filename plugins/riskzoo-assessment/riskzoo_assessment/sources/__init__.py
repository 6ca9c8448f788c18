"""What ``evaluate`` reads: run folders, and files of losses or predictions."""
