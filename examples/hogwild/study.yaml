# Two ranks update one model in shared memory. For one GPU, through CUDA IPC: --set resources.gpus=1
name: fashion-hogwild
program: ../../build/bin/hogwild
trainable: hogwild
metric: accuracy            # the fraction right, of the 10,000 held-out images
mode: max
trials: 2
seed: 1
resources: {gpus: 0, ranks: 2}
space:
  lr: {loguniform: [0.02, 0.1]}
  momentum: 0.5
  batch_size: 64            # for each rank
  data: /usr/share/datasets/fashion-mnist
stop: {iterations: 3}       # epochs
