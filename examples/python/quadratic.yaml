# The trial of two_rounds.py, from a study file.
python: two_rounds.py:descend
metric: loss
mode: min
trials: 12
search: sobol
policy: asha
space:
  lr: {loguniform: [1e-3, 1]}
  momentum: {uniform: [0, 0.9]}
