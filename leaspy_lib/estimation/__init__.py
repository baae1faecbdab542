"""Estimation for any `Population`: nothing here asks which parts it is made of."""
