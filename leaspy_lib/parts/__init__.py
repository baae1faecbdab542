"""The parts that a model is composed of: a curve, noise laws, a law of the random effects, and events.

Tensors share these axes: R runs (rival parameter values, evaluated together), K outcomes, J visits, S sources,
D = S + 2 effects, M draws, N subjects. Subjects come last, so that every operation vectorises over them.

A subject's effects are z = (ξ, u, s), shaped (R, D, M, N). The stage u = e^ξ (anchor − τ) is the latent time at
the mean visit age. It stands in for τ because visits pin it down whatever ξ is, so the posterior is nearly normal.
"""
