name: all
program: bin/train
trainable: t
metric: loss
mode: MIN
trials: 1_000
resources: {gpus: {param: n}, cpus: 3, memory: 1GiB, require: nvlink, bind: no}
space:
  n: {choice: [1, 2]}
  lr: &rate {loguniform: [1e-3, 1e-1]}
  net: {group: {layers: {int: [1, 8]}, decay: *rate, dropout: {uniform: [0, 0.5]}}}
  betas: {const: {first: 0.9}}
policy: {pbt: {interval: 2, factors: [0.5, 2]}}
stop: {<<: {iterations: 100}}
checkpoint: {every: 3, keep: 2}
timeout: {iteration: 90, trial: 1h30m, study: "1:30:00"}
