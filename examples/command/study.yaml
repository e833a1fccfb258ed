# Tunes a torchrun script without changing it. python3 must be one that has PyTorch, such as the one
# that scripts/setup makes: source ~/.cache/corral/python/bin/activate
#
#     build/bin/corral run examples/command/study.yaml --simulate 4
name: torchrun-script
command: [python3, train.py, --lr, "{lr}", --save, "{trial_dir}/state.pt"]
checkpoint: {path: "{trial_dir}/state.pt", resume_args: [--resume]}
metric: loss
mode: min
metric_pattern: 'on (?P<ranks>\d+) ranks: loss (\S+)'
trials: 4
resources: {gpus: 2}
space:
  lr: {loguniform: [0.01, 0.3]}
