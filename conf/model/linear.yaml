defaults: [logistic, _self_]

kind: linear
