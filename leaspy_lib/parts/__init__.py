"""The parts that a model is composed of, over one dictionary of named parameters.

    clock → curve and trend → transform → deviations and noise        beside it: the law of the effects, and the hazard

Tensors share these axes: R runs (rival parameter values, evaluated together), K outcomes, J visits, D effects, M draws
and N subjects. Effects are (R, D, M, N) and cells are (R, K, J, M, N). A part meets each parameter as
(R, rows, columns, 1, 1), so one number for each outcome broadcasts with the cells. Parts only broadcast over the last
two axes: autograd widens parameters along them, and predictions put other things there.
"""
