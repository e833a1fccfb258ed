name: line-fit
program: ../../build/bin/line_fit
trainable: line_fit
metric: loss
mode: min
trials: 4
resources: {gpus: 2}
space:
  lr: {loguniform: [0.1, 1]}
policy: {pbt: {interval: 5}}
stop: {iterations: 100}
