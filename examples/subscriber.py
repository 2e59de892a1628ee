"""Follows a run with nothing but a Redis client.

Run it as `python examples/subscriber.py REDIS_URL RUN`.
"""

import json
import sys

import redis

client, run = redis.Redis.from_url(sys.argv[1]), sys.argv[2]
channel = client.pubsub()
channel.subscribe(f"replayflow:progress:{run}")
channel.get_message(timeout=5)  # The confirmation: from here on nothing is missed.

seq, text = -1, client.get(f"replayflow:{{{run}}}:latest")
while text is not None:
    event = json.loads(text)
    if event["seq"] > seq:
        seq = event["seq"]
        print(event["state"], event["env_steps"], event["return_mean"])
    if event["state"] not in ("starting", "running"):
        break
    message = channel.get_message(timeout=10)
    text = message and message["data"]
else:
    sys.exit(f"{run} is silent: it does not exist, or its owner is lost.")
