defaults: [logistic, _self_]

kind: joint
nb_events: null  # null: from the data
delayed_entry: true
