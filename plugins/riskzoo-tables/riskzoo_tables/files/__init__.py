"""From a file, or a data frame of any library, to a pandas DataFrame."""
