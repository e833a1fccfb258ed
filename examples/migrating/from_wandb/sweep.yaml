# corral run sweep.yaml --set resources.gpus=2 --simulate 4
program: train_ddp.py
method: bayes
metric: {name: loss, goal: minimize}
parameters:
  lr: {distribution: log_uniform_values, min: 1e-3, max: 1e-1}
  epochs: {value: 6}
early_terminate: {type: hyperband, min_iter: 2}
run_cap: 4
