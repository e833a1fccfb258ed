python: fashion_pbt.py:train
metric: accuracy            # on the 10,000 held-out images
mode: max
trials: 4
resources: {gpus: 2}
space:
  lr: {loguniform: [1e-3, 1e-1]}
  momentum: {choice: [0.5, 0.8, 0.9]}
  steps: 100                # in one iteration
  data: /usr/share/datasets/fashion-mnist
policy: pbt
stop: {iterations: 7}
max_failures: 1
