"""Drives one instance of an FMU through FMPy, with the same calls for FMI 2 and FMI 3."""

import sys
import tempfile
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from ctypes import byref
from typing import Any

import fmpy
from fmpy import fmi2, fmi3
from fmpy.fmi1 import FMICallException
from fmpy.logging import addLoggerProxy

from replayflow.pipeline.envs.foreign.fmu_file import FmuFile, Variable
from replayflow.pipeline.envs.foreign.warden import guarded
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.usercode.folder import WorkingFolder

_MESSAGES: deque[str] = deque(maxlen=5)
"""What FMUs have logged in the present call."""


class FmuCallError(Exception):
    """A call into an FMU has failed. The message has what the FMU logged about it."""

    def __init__(self, message: str, is_fatal: bool = False) -> None:
        super().__init__(message)
        self.is_fatal = is_fatal
        """Whether the FMU has said that none of its instances can be used any more."""


def _log(*arguments: Any) -> None:
    """Takes an FMU's message, which is the last argument in both versions of FMI."""
    _MESSAGES.append((arguments[-1] or b"").decode(errors="replace"))
    print(_MESSAGES[-1], file=sys.stderr)


# FMPy's proxy, which formats FMI 2's messages, remembers one logger for the whole process.
_CALLBACKS = fmi2.fmi2CallbackFunctions.from_buffer_copy(fmi2.defaultCallbacks)
_CALLBACKS.logger = _LOGGER = fmi2.fmi2CallbackLoggerTYPE(_log)
addLoggerProxy(byref(_CALLBACKS))


class FmuInstance:
    """A copy of an FMU, unpacked into a folder and loaded from there.

    Each copy has its own global variables and files, so it can run beside others even if the FMU
    allows only one instance in a process, as Simulink's often do.
    """

    def __init__(self, file: FmuFile) -> None:
        self._file = file
        with ExitStack() as stack:
            folder = tempfile.mkdtemp(prefix="replayflow-fmu-")
            stack.enter_context(guarded(folder))
            try:
                with WorkingFolder():  # FMPy changes it, and does not change it back if it fails.
                    self._fmu = (fmi3.FMU3Slave if file.is_fmi3 else fmi2.FMU2Slave)(
                        guid=file.declared.guid,
                        modelIdentifier=file.declared.coSimulation.modelIdentifier,
                        unzipDirectory=fmpy.extract(file.path, folder),
                    )
            except Exception as error:
                raise InputError(f"Cannot load {file.path}: {error}") from None
            self._instance = stack.enter_context(ExitStack())
            self._simulation = stack.enter_context(ExitStack())
            self.close = weakref.finalize(self, stack.pop_all().close)

    def begin(self, start_time: float, values: Mapping[Variable, Iterable[float]]) -> None:
        """Begins a simulation with these starting `values`.

        It makes a new instance, since many FMUs implement `fmiReset` wrongly or not at all.
        """
        fmu, tolerance = self._fmu, self._file.experiment("tolerance")
        self._simulation.close()
        self._instance.close()
        with self._calling():
            if self._file.is_fmi3:
                experiment: tuple[float | None, ...] = tolerance, start_time
                fmu.instantiate(logMessage=_log)
                self._instance.callback(fmu.fmi3FreeInstance, fmu.component)
            else:
                fmu.instantiate(callbacks=_CALLBACKS)
                self._instance.callback(fmu.fmi2FreeInstance, fmu.component)
                fmu.setupExperiment(tolerance, start_time)
                experiment = ()
            self._set(values)
            fmu.enterInitializationMode(*experiment)
            fmu.exitInitializationMode()
            self._simulation.callback(_terminate, fmu)

    def step(self, time: float, seconds: float, inputs: Mapping[Variable, Iterable[float]]) -> bool:
        """Holds `inputs` for so many `seconds`. Returns whether the FMU has asked to end."""
        with self._calling():
            self._set(inputs)
            if self._file.is_fmi3:
                return bool(self._fmu.doStep(time, seconds)[1])
            try:
                self._fmu.doStep(time, seconds)
            except FMICallException as error:
                with suppress(FMICallException):  # It need not know that status.
                    is_discarded = error.status == fmi2.fmi2Discard
                    if is_discarded and self._fmu.getBooleanStatus(fmi2.fmi2Terminated):
                        return True
                raise
            return False

    def read(self, variables: Sequence[Variable]) -> dict[str, Any]:
        """The value of each variable by name: a number, or an array's elements as a flat list."""
        values = {}
        with self._calling():
            for one in variables:
                get = getattr(self._fmu, f"get{one.type}")
                numbers = get([one.reference], one.size) if one.is_array else get([one.reference])
                values[one.name] = [*map(float, numbers)] if one.is_array else float(numbers[0])
        return values

    def _set(self, values: Mapping[Variable, Iterable[float]]) -> None:
        for variable, numbers in values.items():
            typed = [*map(int if variable.is_whole else float, numbers)]
            getattr(self._fmu, f"set{variable.type}")([variable.reference], typed)

    @contextmanager
    def _calling(self) -> Iterator[None]:
        _MESSAGES.clear()
        try:
            yield
        except TimeoutError:  # The check's time limit has interrupted it.
            raise
        except Exception as error:  # FMPy raises plain exceptions too.
            is_fatal = getattr(error, "status", None) == fmi2.fmi2Fatal
            logged = "".join(f"\nThe FMU logged: {message}" for message in _MESSAGES)
            # FMI allows a failed instance only to be freed, and after a fatal error not even that.
            self._simulation.pop_all()
            if is_fatal:
                self._instance.pop_all()
            raise FmuCallError(f"{error}{logged}", is_fatal) from None


def _terminate(fmu: Any) -> None:
    with suppress(FMICallException):
        fmu.terminate()
