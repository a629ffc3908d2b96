"""What the bounds from the likelihood, and the Bayes risk itself, share."""
