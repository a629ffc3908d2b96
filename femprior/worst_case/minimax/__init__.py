"""The minimax risk of a one-parameter model, between a Bayes risk and the largest risk of its estimator."""
