"""Finding the kinds of rows on which a model does worst."""
