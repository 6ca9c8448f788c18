"""Ridge, logistic and log-link regression under the mean, straight on the user's array.

The general solver copies and whitens the features so that it can take any data. Well-conditioned
data needs neither step. The functions here return None for other data, and leave it to that solver.
"""
