"""The built-in metrics: numbers that come from predictions, where a risk needs only losses."""
