# The first trial downloads the model, which has 350 MB.
python: lora.py:train
metric: eval_loss           # on the held-out passages
mode: min
trials: 8
resources: {gpus: 1}
space:
  lr: {loguniform: [1e-4, 1e-2]}
  rank: {choice: [4, 8, 16]}
  dropout: {uniform: [0, 0.2]}
  model: distilbert/distilgpt2
  length: 64                # tokens in a passage
  held_out: 32              # passages
  batch: 4
  steps: 10                 # in one iteration
  evaluations: 4
policy: asha
max_failures: 1
