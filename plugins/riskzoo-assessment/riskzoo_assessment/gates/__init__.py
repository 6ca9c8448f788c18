"""Requirements that a model must meet before it ships."""
