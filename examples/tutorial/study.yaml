name: spirals
python: tuned.py:train
metric: loss
mode: min
trials: 24
resources: {gpus: 2}
search: auto
policy: {asha: {first_rung: 2, reduction: 2}}
stop: {iterations: 16}
space:
  lr: {loguniform: [1e-4, 5e-2]}
  width: {logint: [4, 128]}
