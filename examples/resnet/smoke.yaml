# study.yaml, cut down to check a machine. Without GPUs, add --simulate 8. It needs the same
# data: run scripts/fetch-cifar10, or add --set space.data=/usr/share/datasets/fashion-mnist
name: resnet-smoke
program: ../../build/bin/resnet
trainable: resnet18
metric: loss
mode: min
trials: 4
resources: {gpus: 2}
space: {lr: {choice: [0.001, 0.01, 0.1]}, momentum: 0.8, batch_size: 16, images: 64, data: cifar-10-batches-bin}
policy: {pbt: {mutate: {lr: {loguniform: [0.001, 1]}, momentum: [0.8, 0.9, 0.99]}}}
stop: {iterations: 2}
