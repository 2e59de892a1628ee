"""Steps a vector environment, and hides which of Gymnasium's three autoreset modes it has."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from replayflow.pipeline.config.settings import EnvSettings
from replayflow.pipeline.envs.copies import Copies, Vector
from replayflow.pipeline.envs.info_sums import InfoSums, numbers_of_each
from replayflow.pipeline.envs.infos import (
    OUTCOME_KEYS,
    OWN_INFO,
    OutcomeReader,
    instance_info,
    reported,
    snapshot,
)
from replayflow.pipeline.envs.steps import Episode, Mask, Seat, Step
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.spaces.arrays import as_array, refuse_where
from replayflow.pipeline.spaces.masks import INFO_MASK, allows_an_action
from replayflow.pipeline.spaces.spaces import Observations, Spaces
from replayflow.pipeline.usercode.folder import WorkingFolder

Watchdog = Callable[[], AbstractContextManager[Any]]
"""Gives a context for one call into the simulator, which ends the call if it hangs."""

_LARGEST_REWARD = float(np.finfo(np.float32).max)


class Stepper:
    """Steps a vector environment, checks what it returns, and resets instances that have ended.

    Whatever the environment's autoreset mode, each `Step` has flat observations, and its `next_obs`
    is where the action led. `obs` is what the next actions must answer.
    """

    def __init__(
        self,
        env: Vector,
        settings: EnvSettings,
        seed: int,
        watchdog: Watchdog = nullcontext,
        folder: WorkingFolder | None = None,
    ) -> None:
        """Resets `env` with `seed`. Every call into it is made in `folder`, under `watchdog`."""
        self.env, self.num_envs, self._watchdog = env, env.num_envs, watchdog
        self.folder = folder or WorkingFolder()
        self.episodes_ended = 0
        self.mode = autoreset_mode(env)
        self.spaces = Spaces.of(env.single_observation_space, env.single_action_space, settings)
        self._outcomes, self._keeps_infos = OutcomeReader(), False
        self._sums: InfoSums | None = None
        self.on_move: Callable[[bool], None] = lambda is_reset: None
        """Called after `reset`, and in `step` before an instance that has ended is reset."""
        self.reset(seed)

    def keep_infos(self) -> None:
        """Makes every later step carry each instance's own info, as `Step.infos`."""
        self._keeps_infos = True
        for env in self.env.envs if isinstance(self.env, Copies) else ():
            env.seal_info()

    def sum_infos(self, wanted: Iterable[str] = ()) -> None:
        """Gives each later episode its `info_sums`, which have room for the `wanted` names."""
        self._sums = InfoSums(self.num_envs, wanted)
        for env in self.env.envs if isinstance(self.env, Copies) else ():
            env.seal_numbers()

    @property
    def summed_names(self) -> set[str]:
        """The names of the numbers that it has summed since `sum_infos`."""
        return set() if self._sums is None else self._sums.names

    @property
    def seats(self) -> Sequence[Seat]:
        """Every agent of every instance that a policy may be asked to act for."""
        return [(instance, None) for instance in range(self.num_envs)]

    @property
    def acting(self) -> Sequence[Seat]:
        """For each instance, the seat whose observation is in `obs`."""
        return self.seats

    def has_moved(self, instance: int) -> bool:
        """Whether the last step has changed an instance, and not only noted an agent's action."""
        return True

    def reset(self, seed: int, wanted: Mask | None = None) -> None:
        """Begins new episodes from `seed`. Instances that are not `wanted` are paused."""
        self.seed = seed
        if wanted is None or not isinstance(self.env, Copies):
            wanted = np.ones(self.num_envs, bool)
            obs, info = self._reset(seed=seed)
        else:
            obs, info = self._reset(seed=seed, options={"reset_mask": wanted})
            self.pause(~wanted)
        if self.spaces.lacks_mask_in(info):
            self.spaces = self.spaces.with_info_mask()
        self._resetting = np.zeros(self.num_envs, bool)
        self.first_infos = self._infos(dict(info), self._resetting) if self._keeps_infos else None
        """Each instance's own info from the last `reset`, if the stepper keeps infos."""
        for instance in range(self.num_envs):
            self._take_sums(instance)
        self._returns = np.zeros(self.num_envs)
        self._lengths = np.zeros(self.num_envs, np.int64)
        self._act_on(self._read(obs, info, "reset", wanted))
        self.on_move(True)

    def step(self, action: Any) -> Step:
        """Steps all instances. `action` is a batch, nested as the environment takes it."""
        named = self.spaces.actions.flatten(action)
        own = self.spaces.actions.nest({name: values.copy() for name, values in named.items()})
        with self._watchdog(), self.folder:
            result = self.env.step(own)
        self.on_move(False)
        if len(result) != 5:
            raise InputError(
                f"step returned {len(result)} values; a vector environment returns "
                "obs, rewards, terminated, truncated, info."
            )
        raw, reward, terminated, truncated, info = result
        before, valid = self.obs, ~self._resetting
        reward = self._per_instance("reward", reward, np.float64)
        # count_nonzero takes a fifth of the time that `any` and `all` take.
        if np.count_nonzero(fits := np.abs(reward) <= _LARGEST_REWARD) < self.num_envs:
            refuse_where(~fits, reward, self.num_envs, "step: reward", "a finite float32")
        terminated = self._per_instance("terminated", terminated, bool)
        truncated = self._per_instance("truncated", truncated, bool) & ~terminated
        ended = terminated | truncated
        if np.count_nonzero(self._resetting):
            self._require_only_resets(reward, ended)
        resets_now = self.mode is AutoresetMode.SAME_STEP
        next_obs = following = self._read(raw, info, "step", ~terminated | resets_now)
        self._returns += reward * valid
        self._lengths += valid
        infos = self._infos(info, ended) if self._keeps_infos else None
        if self._sums is not None and info:
            self._add_to_sums(self._sums, info, valid, ended)
        episodes = {}
        if np.count_nonzero(ended):
            last_info: Mapping[str, Any] = info
            if resets_now:
                last_info = _final_info(info, ended)
                next_obs = self._final_obs(following, info, ended)
                if self.spaces.mask == INFO_MASK:
                    next_obs[INFO_MASK][ended] = self._legal(
                        next_obs, last_info, "step", truncated
                    )[ended]
                info = _with_final(info, last_info, ended)
            episodes = self._end_episodes(ended, terminated, next_obs, last_info)
            if self.mode is AutoresetMode.DISABLED:
                following = self.reset_some(ended, following)
            elif (
                self.mode is AutoresetMode.NEXT_STEP
                and {"final_obs", "final_observation"} & info.keys()
            ):
                raise InputError(
                    "The environment gives a final observation in info, so it resets in the same "
                    "step. Declare that: metadata = {'autoreset_mode': AutoresetMode.SAME_STEP}."
                )
        if self.mode is AutoresetMode.NEXT_STEP:
            self._resetting = ended
        self._act_on(following)
        return Step(
            before, named, reward, next_obs, terminated, truncated, valid, info, episodes, infos
        )

    def reset_some(self, mask: Mask, obs: Observations) -> Observations:
        """Resets the masked instances, and returns `obs` with theirs replaced."""
        raw, info = self._reset(options={"reset_mask": mask.copy()})
        fresh = self._read(raw, info, "reset", mask)
        for name, values in fresh.items():
            values[~mask] = obs[name][~mask]
        return fresh

    def pause(self, mask: Mask) -> None:
        """Stops stepping instances that have just been reset and are not wanted, to save time.

        The pause lasts until they are reset again. It has no effect on a vector environment of the
        user's, whose instances step as one array.
        """
        if isinstance(self.env, Copies):
            self.env.pause(mask)

    def random_actions(self, rng: np.random.Generator) -> Any:
        """An action for each instance, drawn uniformly from the legal ones."""
        return self.spaces.actions.random(self.num_envs, self.spaces.legal(self.obs, np), rng)

    def cut_off(self, step: Step, instance: int) -> Episode:
        """The episode that `instance` is still in after `step`, as if that had truncated it."""
        return self._episode(instance, False, step.next_obs, step.info)._replace(is_cut_off=True)

    def close(self) -> None:
        with self.folder:
            self.env.close()

    def _reset(self, **arguments: Any) -> tuple[Any, Mapping[str, Any]]:
        with self._watchdog(), self.folder:
            result = self.env.reset(**arguments)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise InputError("reset of a vector environment must return obs and an info dict.")
        return result

    def _infos(self, info: dict[str, Any], ended: Mask) -> list[Mapping[str, Any]]:
        """Each instance's own info for the step, which is the last one where an episode ended."""
        if OWN_INFO in info:
            del info[f"_{OWN_INFO}"]
            return [sealed.info if sealed else {} for sealed in info.pop(OWN_INFO)]
        resets_now = self.mode is AutoresetMode.SAME_STEP and ended.any()
        last = _final_info(info, ended) if resets_now else info
        return [snapshot(instance_info(last if end else info, i)) for i, end in enumerate(ended)]

    def _add_to_sums(self, sums: InfoSums, info: dict[str, Any], valid: Mask, ended: Mask) -> None:
        """Adds the numbers of a step. Those of a reset that came with it do not count."""
        numbers = last = numbers_of_each(info, self.num_envs)
        if self.mode is AutoresetMode.SAME_STEP and ended.any():
            last = numbers_of_each(dict(_final_info(info, ended)), self.num_envs)
        for instance in valid.nonzero()[0].tolist():
            sums.add(instance, (last if ended[instance] else numbers)[instance])

    def _take_sums(self, instance: int) -> Mapping[str, float]:
        return {} if self._sums is None else self._sums.take(instance)

    def _require_only_resets(self, reward: NDArray[np.float64], ended: Mask) -> None:
        """Catches an environment that has another mode than NEXT_STEP, but does not say so."""
        # A wrapper may shift the reward of a reset, too.
        stepped = ended | (reward != 0) if self.env is self.env.unwrapped else ended
        if np.count_nonzero(wrong := stepped & self._resetting):
            raise InputError(
                f"step: instance {wrong.argmax()} ended one step ago, so under next-step autoreset "
                "this step only resets it, with reward 0 and no end flag. If the environment "
                "resets otherwise, declare that in its metadata['autoreset_mode']."
            )

    def _act_on(self, obs: Observations) -> None:
        """Makes `obs` the current observation, and refuses a mask in it that allows no action."""
        self.obs = obs
        """The observation that the next actions answer."""
        if (legal := self.spaces.legal(obs, np)) is not None:
            stuck = ~allows_an_action(self.spaces.actions, legal) & ~self._resetting
            if stuck.any():
                raise InputError(
                    f"{self.spaces.mask} allows no action in instance {stuck.argmax()}, "
                    "though its episode has not ended."
                )

    def _read(self, raw: Any, info: Mapping[str, Any], where: str, needed: Mask) -> Observations:
        """Flattens an observation, and adds the mask from `info`. The instances in `needed` must
        give one.
        """
        obs = self.spaces.flatten(raw, self.num_envs, where)
        if self.spaces.mask == INFO_MASK:
            obs[INFO_MASK] = self._legal(obs, info, where, needed)
        elif self.spaces.lacks_mask_in(info):
            raise InputError(f"step gives info[{INFO_MASK!r}], so reset must give it too.")
        return obs

    def _legal(self, obs: Observations, info: Mapping[str, Any], where: str, needed: Mask) -> Mask:
        """The masks in `info`, with shape (instances, choices).

        An instance that is not `needed` may leave its mask out. That is so at a step that
        terminates, since no target looks at its mask.
        """
        legal = np.ones((self.num_envs, sum(self.spaces.actions.choices)), bool)
        for instance in range(self.num_envs):
            what = f"{where} of instance {instance}: info[{INFO_MASK!r}]"
            if (mask := reported(info, INFO_MASK, instance)) is not None:
                legal[instance] = self.spaces.read_mask(mask, obs, instance, what)
            elif needed[instance]:
                raise InputError(f"{what} is missing.")
        return legal

    def _per_instance(self, name: str, values: Any, dtype: Any) -> NDArray[Any]:
        array = as_array(values)
        if array.shape != (self.num_envs,):
            raise InputError(f"step: {name} has shape {array.shape}; expected ({self.num_envs},).")
        return array.astype(dtype)

    def _final_obs(self, obs: Observations, info: Mapping[str, Any], ended: Mask) -> Observations:
        """`obs`, with the last observation of each ended episode in place of the next one's
        first."""
        final = {name: values.copy() for name, values in obs.items()}
        for instance in np.flatnonzero(ended).tolist():
            last = reported(info, "final_obs", instance)
            if last is None:
                raise InputError(
                    f"step: instance {instance} ended, but info['final_obs'] has no final "
                    "observation for it. An environment that resets in the same step must give one."
                )
            where = f"step: info['final_obs'] of instance {instance}"
            for name, values in self.spaces.flatten(last, None, where).items():
                final[name][instance] = values
        return final

    def _end_episodes(
        self, ended: Mask, terminated: Mask, obs: Observations, info: Mapping[str, Any]
    ) -> dict[int, Episode]:
        episodes = {
            instance: self._episode(instance, terminated[instance], obs, info)
            for instance in ended.nonzero()[0].tolist()
        }
        for instance in episodes:
            self._returns[instance] = self._lengths[instance] = 0
        self.episodes_ended += len(episodes)
        return episodes

    def _episode(
        self, instance: int, terminated: bool, obs: Observations, info: Mapping[str, Any]
    ) -> Episode:
        aux = obs["obs.aux"][instance] if "obs.aux" in obs else None
        own = {key: reported(info, key, instance) for key in OUTCOME_KEYS if key in info}
        outcome = self._outcomes.read(instance, own, aux, terminated)
        total, length = self._returns.item(instance), self._lengths.item(instance)
        return Episode(total, length, outcome, self._take_sums(instance))


def autoreset_mode(env: Vector) -> AutoresetMode:
    """The autoreset mode that a vector environment declares, or Gymnasium's default.

    The attribute is asked before `metadata`, since some environments write their mode into a dict
    that all of them share.
    """
    for layer in (env, env.unwrapped):
        if getattr(layer, "autoreset_mode", None) is not None:
            return AutoresetMode(layer.autoreset_mode)  # type: ignore[attr-defined]
    return AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))


def _final_info(info: Mapping[str, Any], ended: Mask) -> Mapping[str, Any]:
    """The last info of the episodes that ended under SAME_STEP.

    An environment that gives no `final_info` is taken to have put it in the step's own info.
    """
    final = info.get("final_info", info)
    if isinstance(final, Mapping):
        return final
    keys = {key for one in final[ended] for key in one or {}}
    return {key: [(one or {}).get(key) for one in final] for key in keys}


def _with_final(info: Mapping[str, Any], final: Mapping[str, Any], ended: Mask) -> dict[str, Any]:
    """The step's info as the other modes give it: for an ended instance, that of its last step, and
    not that of its reset.
    """
    merged = dict(info)
    for key, values in final.items():
        if isinstance(values, np.ndarray) and values.shape[:1] == ended.shape:
            merged[key] = np.array(info.get(key, values))
            merged[key][ended] = values[ended]
    return merged
