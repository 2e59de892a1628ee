"""The built-in agents' arithmetic in compiled code, for the fused backend.

A small network's update in torch is mostly dispatch, autograd and allocation. Each class here is
the twin of a torch one, and does the same arithmetic without those. The torch agents stay the
definition: they own the parameters, which the twins update in place.

A twin is a named tuple of arrays with methods, which `compiler.py` has numba compile. A whole stack
of updates is one call, among whose threads `team.py` divides each batch.

A room is scratch memory that is allocated once, and that only one thread writes to. It holds what a
forward pass keeps for the backward one.

Matrices here hold one sample in each column, so that every loop runs along the batch. In a backward
pass, `of_x` is the gradient of the loss with respect to `x`.
"""
