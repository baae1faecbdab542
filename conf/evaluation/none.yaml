defaults: [cross_validation, _self_]

folds: 0
