"""Steps PettingZoo environments, in which several agents act. One instance of those is a world.

To the rest of replayflow a world is a single environment that asks for one agent's action at each
step. So a batch never holds an agent that is waiting, and an episode is the whole world's. Only
what follows one agent, such as an adder or a recurrent state, has to know whose turn it is.

world     brings both of PettingZoo's interfaces to one form
lineup    decides which agents learn
others    is the interface of whoever plays the rest
seating   has those play, so that only the learning agents' turns are left
stepping  pairs each agent's action with its own next turn
checks    refuses settings that do not fit the agents
facts     finds out whether the agents are opponents, and how long they act
"""
