"""Simulators that are not written in Python, each as a `gymnasium.Env`.

messages.py, program.py, program_env.py  a program that speaks JSON lines
fmu*.py, expressions.py                  an FMU, which needs the `fmu` extra
warden.py                                cleans up after both if this process is killed
"""
