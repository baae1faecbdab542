"""Estimation for any `JointDensity`: nothing here asks which parts it is made of."""
