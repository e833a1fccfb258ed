# A corral study. Paths are relative to this file.
#
#   corral plan study.yaml    checks it, and shows which GPUs each trial would get
#   corral check study.yaml   checks that a trial with checkpoints trains the same after a restore
#   corral run study.yaml     runs it. Without GPUs, add --simulate 8 to any of these

# What a trial is: one of these three.
#
# Any program, started once for each GPU with torchrun's variables. It reports an iteration by
# printing a line such as    corral: {"loss": 0.31}
command: [python3, train.py, --lr, "{lr}", --batch-size, "{batch_size}"]
# metric_pattern: 'loss (\S+)'    # to read the metric from the lines that it prints already
# checkpoint: {path: "{trial_dir}/last.pt"}    # where it saves, so that it can be resumed and cloned
#
# A Python function, or a C++ trainable. corral checkpoints what these track.
# python: train.py:train
# program: build/train
# trainable: classifier

metric: loss
mode: min                         # or max
# constraints: {latency: {max: 20}}
# show: [accuracy]                # more metrics for the live view

trials: 20
# repeats: 3                      # seeds for each config, which is ranked by their mean
resources: {gpus: 1}              # for each trial; as many run at once as fit
# pack: auto                      # several small trials on a GPU; or a fixed share, as in gpus: 0.25

space:
  lr: {loguniform: [1e-4, 1e-1]}
  batch_size: {choice: [32, 64, 128]}
  # dropout: {uniform: [0, 0.5]}
  # layers: {int: [1, 8]}         # both ends included
  # epochs: 10                    # a constant

search: auto                      # or gp, tpe, random, grid, sobol
policy: {asha: {first_rung: auto}}  # stops poor trials early; or median, pbt, or fifo to stop none

# stop: {iterations: 100}         # by default, a trial runs until it ends by itself
# max_failures: 2                 # retries for each trial
# timeout: {iteration: 30m, study: 12h}
