python: ppo.py:train
metric: length              # of an episode, up to 200
mode: max
trials: 4
resources: {gpus: 1}
helpers: {cpus: 2}          # for each trial's two players
space:
  lr: {loguniform: [1e-2, 4e-2]}
  clip: {uniform: [0.1, 0.3]}
  epochs: 10
policy: {pbt: {interval: 3}}
stop: {iterations: 12}
