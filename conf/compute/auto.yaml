defaults: [cpu, _self_]

device: auto
