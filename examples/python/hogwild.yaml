# Two ranks update one model on one GPU. For shared host memory: --set resources.gpus=0
python: hogwild.py:train
metric: accuracy            # on the 10,000 held-out images
mode: max
trials: 2
resources: {gpus: 1, ranks: 2}
space:
  lr: {loguniform: [0.02, 0.1]}
  steps: 200                # of each rank, in one iteration
  data: /usr/share/datasets/fashion-mnist
stop: {iterations: 3}
