defaults: [logistic, _self_]

kind: shared_speed_logistic
