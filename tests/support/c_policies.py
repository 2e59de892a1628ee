"""Compiles an export in C with every warning and both sanitizers, and acts with it."""

import subprocess

import numpy as np

from replayflow.pipeline.model.c.code import DTYPES
from replayflow.pipeline.model.c.signature import parameters_of
from replayflow.pipeline.model.exporting import padded_inputs

STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-Wshadow", "-Wdouble-promotion"]
SANITIZED = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]

DRIVER = """
#include <stdio.h>
#include "policy.h"
int main(void) {{
    {declarations}
    if (policy_self_test()) return 3;
    while ({reads}) {{
        policy_act({arguments});
        {writes}
    }}
    return 0;
}}
"""


def compile_driver(folder, networks):
    """Links `policy.c` with a program that reads raw inputs and writes raw outputs."""
    parameters = parameters_of(networks, {}).values()
    inputs = [one.name for one in parameters if one.is_input]
    outputs = [one.name for one in parameters if not one.is_input]
    sized = (f"static {p.ctype} {p.name}[POLICY_{p.name.upper()}_SIZE];" for p in parameters)
    driver = DRIVER.format(
        declarations="\n".join(sized),
        reads=" && ".join(f"fread({name}, sizeof {name}, 1, stdin)" for name in inputs),
        arguments=", ".join(one.name for one in parameters),
        writes="\n".join(f"fwrite({name}, sizeof {name}, 1, stdout);" for name in outputs),
    )
    (folder / "driver.c").write_text(driver)
    flags = [*STRICT, *SANITIZED, "-O1", "-DPOLICY_SELF_TEST"]
    subprocess.run(["cc", *flags, "driver.c", "policy.c", "-lm"], cwd=folder, check=True)


def act_in_c(folder, networks, obs):
    """The outputs of the compiled policy by key, for a batch that it takes as one episode."""
    parameters, arrays = parameters_of(networks, {}), padded_inputs(networks.spaces, obs)

    def layout(is_input):
        wanted = (one for one in parameters.values() if one.is_input == is_input)
        return np.dtype([(one.key, DTYPES[one.ctype], one.shape) for one in wanted])

    given = np.zeros(len(next(iter(obs.values()))), layout(True))
    for key in given.dtype.names:
        given[key] = arrays[key]
    done = subprocess.run([folder / "a.out"], input=given.tobytes(), capture_output=True)
    assert (done.returncode, done.stderr.decode()) == (0, "")
    answers = np.frombuffer(done.stdout, layout(False))
    return {key: answers[key] for key in answers.dtype.names}


def largest_difference(actions, ours, theirs):
    """How far two batches of named actions differ at most, as a share of the range."""
    shares = []
    for part in actions.parts:
        low, high = (bound.astype(float) for bound in part.bounds())
        difference = np.abs(ours[part.name].astype(float) - theirs[part.name])
        shares.append((difference / np.maximum(high - low, 1e-9)).max())
    return max(shares)
