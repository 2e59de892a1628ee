"""Steps environments, whatever their kind, through one `Stepper`.

make/    makes instances from what the user has named
foreign/ adapts a program or an FMU
check/   tries an environment before a run, and finds out its spaces
probe/   compares its traces across processes, instances and episodes
masks/   finds its action masks
worlds/  adapts one with several agents
goals/   calls and checks its goal functions, for hindsight
"""
