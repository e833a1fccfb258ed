# One trial for each GPU. TPE chooses the configs, and ASHA stops the poor ones early.
#
#   corral run examples/fashion/tpe_asha.yaml --out results      # add --simulate 4 without GPUs
#   corral resume results --trials 32                            # a second round learns from the first
name: fashion-tpe-asha
program: ../../build/bin/fashion
trainable: classifier
metric: accuracy
mode: max
trials: 16
seed: 1
resources: {gpus: 1}
space:
  lr: {loguniform: [1e-4, 1]}
  momentum: {uniform: [0, 0.95]}
  batch_size: {choice: [32, 64, 128]}
  steps: 100
  data: /usr/share/datasets/fashion-mnist
search: {tpe: {startup: 8}}
policy: {asha: {reduction: 3}}
stop: {iterations: 9}
