"""Telling the user what to try."""

import os

from nodeward.api.current_context import current_context
from nodeward.demo.machines import NEW_DRIVER
from nodeward_common.runtime.local import DEFAULT_PORT

_WELCOME = """\
The Nodeward demo is running on {url}. Ctrl-C ends it, and it keeps no data.

  Dashboard  {dashboard}
  Real       the controller, the MQTT broker and protocol, and an agent that checks this machine ({host})
  Simulated  the machines gpu[01-16] and cpu[01-08], their repairs, their provider, and the scheduler with its pods
  Sped up    heartbeats every 2s; a fault counts after 5s, a dead node is drained after 20s, and probation is 15s

Try, in another terminal:
{set_up}
  nodeward status
  nodeward nodes
  nodeward drift
  nodeward drain gpu03 --reason "new fan"
  nodeward uncordon gpu03
  nodeward drain --rack h100-4 --at 2m --until 3m --no-wait     # then: nodeward plans
  nodeward test run gemm --pool h100 --yes     # one GPU is slow, and passes every check; `demo heal` mends it
  nodeward test run link --pool h100 --yes     # one path is slow, and no node is to blame; see Tests in the dashboard
  nodeward demo fault gpu07 xid{port}      # drained, rebooted, validated and back; or kubelet, power, heat
  nodeward explain gpu07
  nodeward incidents --job train
  nodeward demo fault gpu09 cable{port}    # no reboot helps, so it ends with a person
  nodeward demo heal gpu09{port}           # be that person, then: nodeward repair gpu09
  nodeward roll --pool h100 --max-unavailable 4 --action site-upgrade --expect gpu.driver={driver} --yes
  nodeward pool scale h100 --to 18
  nodeward events
  nodeward report
"""


def welcome(port: int, dashboard: str, host: str) -> str:
    url = f"http://127.0.0.1:{port}"
    return _WELCOME.format(
        url=url,
        dashboard=dashboard,
        host=host,
        set_up="".join(f"\n  {line}" for line in _set_up(url, port)),
        port="" if port == DEFAULT_PORT else f" --port {port}",
        driver=NEW_DRIVER,
    )


def _set_up(url: str, port: int) -> list[str]:
    """What points a shell at the demo. The commands drain and scale, so they must not reach a real controller."""
    overruling = [name for name in ("NODEWARD_CONTEXT", "NODEWARD_TOKEN") if os.environ.get(name)]
    lines = [f"unset {' '.join(overruling)}"] if overruling else []
    if port != DEFAULT_PORT or os.environ.get("NODEWARD_URL") or current_context():
        lines.append(f"export NODEWARD_URL={url}")
    return lines
