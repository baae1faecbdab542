"""The steps from a subject's clock to the expected value of an outcome."""
