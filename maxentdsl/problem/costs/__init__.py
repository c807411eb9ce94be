"""The convex costs of a term's rows: bounds with their penalties, rewards and likelihoods."""
