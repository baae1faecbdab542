defaults: [cpu, _self_]

device: cuda
queue: gpu
