name: fashion-pbt
program: ../../build/bin/fashion
trainable: classifier
metric: accuracy            # on the 10,000 held-out images
mode: max
trials: 4
seed: 1
resources: {gpus: 2}
space:
  lr: {loguniform: [1e-3, 1e-1]}
  momentum: {choice: [0.5, 0.8, 0.9]}
  batch_size: 64            # for each rank
  steps: 100                # in one iteration
  data: /usr/share/datasets/fashion-mnist
policy: {pbt: {interval: 1}}
stop: {iterations: 7}
