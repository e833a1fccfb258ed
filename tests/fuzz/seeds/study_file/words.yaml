command: [python3, train.py, {flag: --amp, if: amp}, {spread: sizes}, {number: lr, format: .1e},
          {parameters: hydra, except: [optim]}, {config: base.yaml, set: {out: "{trial_dir}"}}]
checkpoint: {path: "{trial_dir}/ckpt-*", resume_args: ["--from={trial_checkpoint}"]}
tensorboard: "{trial_dir}"
metric: loss
mode: min
space: {amp: true, sizes: [1, 2], lr: 1e3, optim: sgd, optim.lr: {uniform: [0, 1]}}
