"""Ray's actors and tasks, over the C++ actor core.

Each module imports only those before it: `tensors`, `values`, `output`, `options`, `session`,
`refs`, `calls`, `handles`, `remote`, `api`, and then what runs in a worker: `pool`, `group`,
`serving` and `worker`.
"""
