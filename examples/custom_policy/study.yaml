trainable: descend
metric: loss
mode: min
trials: 100
search: {doubling: {first: 0.01}}
policy: stop_diverging
stop: {iterations: 10}
