"""Saves what a trial tracks, and restores it in place.

`track` finds the *parts* of a thing: the live objects in it that have state of their own
(`registry`). Each kind of part knows how to give its state and take it back (`parts`, `modules`,
`optimizers`). A save pickles the thing with every part marked by its address, so that a restore can
load that state into the object which the trial's set-up has built at the same address (`tracking`).
Tensors travel beside the pickle (`codec`, `safetensors`, `shards`). Only if the config has changed
are new hyperparameters written in afterwards (`retuning`).

PyTorch is optional, so only `modules` and `optimizers` import it at the top.
"""
