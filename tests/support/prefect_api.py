"""The REST API of a Prefect server, which its page uses too."""

import time

import httpx


class PrefectApi(httpx.Client):
    def __init__(self, environment):
        super().__init__(
            base_url=environment["PREFECT_API_URL"],
            auth=tuple(environment["PREFECT_API_AUTH_STRING"].split(":")),
            timeout=90,
            trust_env=False,
        )

    def send(self, request, **options):
        """503 is how Prefect asks a client to try again."""
        for _ in range(20):
            if (response := super().send(request, **options)).status_code != 503:
                break
            time.sleep(0.2)
        return response.raise_for_status()

    def find(self, kind, **filters):
        return self.post(f"/{kind}/filter", json=filters).json()

    def flow_runs_of(self, run):
        """By what follows the run's name: '' for the training flow, 'learner', and so on."""
        found = self.find("flow_runs", flow_runs={"name": {"like_": run}})
        return {each["name"].removeprefix(run).lstrip("-"): each for each in found}

    def states_of(self, run):
        return {name: each["state_type"] for name, each in self.flow_runs_of(run).items()}

    def set_state(self, flow_run, state, force=False):
        body = {"state": {"type": state, "message": "By hand."}, "force": force}
        self.post(f"/flow_runs/{flow_run['id']}/set_state", json=body)
