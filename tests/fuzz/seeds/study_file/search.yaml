trainable: t
metric: m
mode: max
unit: steps_done
judge_by: best
space:
  opt: {choice: [sgd, adam]}
  sgd: {group: {momentum: {uniform: [0, 0.9], step: 0.1}}, when: {opt: [sgd]}}
  width: {int: [16, 256], step: 16}
  batch: {logint: [1, 1024]}
initial: [{opt: sgd, sgd.momentum: 0.9}]
search: {tpe: {startup: 2}}
policy: {pbt: {mutate: {width: , batch: [8, 16]}, factors: {uniform: [0.5, 2]}}}
stop: {steps_done: 1e6, time: 2h, target: 0.1, plateau: {patience: 5, min_delta: 1e-3}}
