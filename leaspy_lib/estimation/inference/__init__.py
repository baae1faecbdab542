"""What follows from given parameters: posteriors, the likelihood and the information."""
