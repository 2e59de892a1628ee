"""The job variables that a role needs on a pool of containers, such as Docker's or Kubernetes'.

Only Prefect's process worker hands its own environment to a flow run. The others give it Prefect's
settings and the job variable `env`, and start Prefect's own image unless `image` names another.
A flow run's variables replace its deployment's, which replace the pool's defaults, except that
dictionaries of `env` are merged.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

from prefect.blocks.system import Secret
from prefect.client.schemas.objects import WorkPool

from replayflow.pipeline.errors import InputError
from replayflow.pipeline.store.passwords import URL_VARIABLE, redact_forms

IMAGE = "replayflow"
"""The name under which `infra/` builds the image."""

_SECRET_PREFIX = "replayflow-redis-"
_PREFECTS_IMAGE = "prefecthq/prefect"


class ContainerJob:
    """Works out which job variables a pool and its deployment have left for replayflow to set."""

    def __init__(self, pool: WorkPool, deployed: Mapping[str, Any]) -> None:
        """`deployed` holds the deployment's job variables."""
        self._pool = pool.name
        self._known = pool.base_job_template.get("variables", {}).get("properties", {})
        self._template = json.dumps(pool.base_job_template.get("job_configuration", {}))
        defaults = {name: about.get("default") for name, about in self._known.items()}
        self._given = {name: value for name, value in (defaults | dict(deployed)).items() if value}
        self._everything = json.dumps([defaults, deployed]) + self._template
        self._is_container = pool.type in ("docker", "kubernetes") or "image" in self._known

    def require_reachable(self, url: str | None) -> None:
        """Refuses a Redis that a container cannot reach. None stands for the embedded one."""
        if self._needs_url() and (url is None or url.startswith("unix:")):
            raise InputError(
                f"The work pool {self._pool!r} starts containers, which cannot reach "
                f"{'the embedded Redis' if url is None else 'a Unix socket'}. Give the redis:// "
                f"URL of a server that they can reach, with --redis or {URL_VARIABLE}. "
                "`replayflow server --listen HOST:PORT` prints one for the embedded Redis."
            )

    def variables(self, url: str | None) -> dict[str, Any]:
        """The job variables that are missing. The URL goes in a Secret block, for the worker."""
        self.require_reachable(url)
        variables: dict[str, Any] = {}
        if url is not None and self._needs_url():
            secret, env = _saved_as_secret(url), self._given.get("env")
            if isinstance(env, list):  # Kubernetes' own form, which is not merged.
                others = [each for each in env if each.get("name") != URL_VARIABLE]
                variables["env"] = [*others, {"name": URL_VARIABLE, "value": secret}]
            else:
                variables["env"] = {URL_VARIABLE: secret}
        if self._needs_image():
            variables["image"] = IMAGE
            # Docker's worker would otherwise pull an image without a tag, even one built there.
            if "image_pull_policy" in self._known.keys() - self._given.keys():
                variables["image_pull_policy"] = "IfNotPresent"
        return variables

    def _needs_url(self) -> bool:
        """Whether to set the URL. A user's own stays: containers may know another address."""
        is_ours = _SECRET_PREFIX in self._everything
        return self._is_container and (is_ours or URL_VARIABLE not in self._everything)

    def _needs_image(self) -> bool:
        """Whether the job would get Prefect's image, and install no replayflow into it."""
        is_prefects = _PREFECTS_IMAGE in str(self._given.get("image", _PREFECTS_IMAGE))
        is_fixed = '"image"' in self._template and not re.search(r"{{ *image *}}", self._template)
        installs = "EXTRA_PIP_PACKAGES" in self._everything
        return self._is_container and is_prefects and not (is_fixed or installs)


def _saved_as_secret(url: str) -> str:
    """The placeholder of a Secret block that holds `url`. Each server and user has one block."""
    name = _SECRET_PREFIX + hashlib.sha256(redact_forms(url).encode()).hexdigest()[:12]
    Secret(value=url).save(name, overwrite=True)
    return f"{{{{ prefect.blocks.secret.{name} }}}}"
