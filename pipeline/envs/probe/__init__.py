"""The probe: finds out whether a simulator is what a run takes it for.

It plays a seeded `trace`, and compares that with the same trace under three other conditions:

    fresh_process     in a new process, as a role has it: has the calling script changed it?
    second_instance   while another instance plays: do the instances share state?
    other_episodes    after other episodes: does a wrapper learn?

A simulator may be noisy, and may depend on its own history, so two traces that differ prove
nothing. The probe repeats each comparison, and refuses only a difference that keeps following the
condition. Where it cannot tell, it lets the run start.
"""
