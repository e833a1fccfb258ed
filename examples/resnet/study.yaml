# scripts/fetch-cifar10 puts the data beside this file. For Fashion-MNIST instead:
# --set space.data=/usr/share/datasets/fashion-mnist
name: resnet-pbt
program: ../../build/bin/resnet
trainable: resnet18
metric: loss                # on the held-out images
mode: min
trials: 4
seed: 1
resources: {gpus: 2}
space:
  lr: {choice: [0.001, 0.01, 0.1]}
  momentum: 0.8
  batch_size: 128           # for each rank
  data: cifar-10-batches-bin
policy:
  pbt:
    interval: 1
    mutate:
      lr: {loguniform: [0.001, 1]}
      momentum: [0.8, 0.9, 0.99]
max_failures: 3
checkpoint: {every: 3, keep: 1}
stop: {iterations: 100}
