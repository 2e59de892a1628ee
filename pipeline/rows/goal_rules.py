"""Gives hindsight its goal functions, apart from every instance that is playing."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from replayflow.pipeline.envs.copies import Copies
from replayflow.pipeline.envs.generators import generators_of, undone
from replayflow.pipeline.envs.goals.functions import GoalRules
from replayflow.pipeline.envs.goals.trials import ends_at_goal
from replayflow.pipeline.envs.make.external import ExternalError
from replayflow.pipeline.envs.make.instances import call_inside, start
from replayflow.pipeline.envs.make.recipe import Recipe
from replayflow.pipeline.envs.seeding import own_globals
from replayflow.pipeline.envs.stepping import Stepper


@contextmanager
def open_rules(recipe: Recipe, playing: Stepper | None) -> Iterator[tuple[GoalRules, bool | None]]:
    """The rules, and whether a trial has shown that reaching a goal ends an episode.

    They are those of a spare instance, if the simulator is known to allow one. Otherwise the trial
    is made on `playing` before it begins, and the rules are called on a stand-in for it.
    """
    aux_keys = recipe.settings.aux_keys
    if playing is not None:
        playing.keep_infos()
    if playing is not None and not _allows_a_spare(recipe, playing):
        with own_globals(0):
            ends = call_inside(playing, ends_at_goal, aux_keys)
        playing.reset(playing.seed)
        yield GoalRules(playing.env, playing.folder), ends
        return
    with ExitStack() as stack:
        try:
            with own_globals(0), undone(generators_of(playing.env) if playing else []):
                spare = stack.enter_context(closing(start(recipe, 1, 0)))
                ends = call_inside(spare, ends_at_goal, aux_keys)
            rules = GoalRules(spare.env, spare.folder, is_playing=False)
        except ExternalError as external:  # Its functions may be methods of the live system.
            rules, ends = GoalRules(external.env), None
        yield rules, ends


def _allows_a_spare(recipe: Recipe, playing: Stepper) -> bool:
    has_several = isinstance(playing.env, Copies) and playing.num_envs > 1
    return has_several or recipe.settings.exclusive == "process"
