"""Exports a built-in agent's greedy policy as C99.

signature.py  the function's parameters
code.py       collects its statements, buffers and constants
networks.py   translates the torch modules, each into calls of the kernels in `policy.c.jinja`
policy.py     translates the whole policy, from raw observations to the environment's actions
writing.py    fills the two templates, and writes the files
"""
