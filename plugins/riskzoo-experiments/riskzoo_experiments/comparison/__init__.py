"""Finding the risk that suits a dataset and a goal."""
