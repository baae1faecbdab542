defaults: [logistic, _self_]

kind: mixture
n_clusters: 2
