"""Mosquitto's config and ACL."""

from collections.abc import Iterable

from nodeward_common.pki.ledger import Holder
from nodeward_common.protocol import topics
from nodeward_common.protocol.messages import MAX_MESSAGE_BYTES

_INSTALLED_IN = "/etc/mosquitto/nodeward"

CONFIG = f"""\
# Written once by `nodeward pki init`, and yours to edit.
listener 8883
cafile {_INSTALLED_IN}/ca.crt
certfile {_INSTALLED_IN}/broker.crt
keyfile {_INSTALLED_IN}/broker.key
crlfile {_INSTALLED_IN}/crl.pem
require_certificate true
use_identity_as_username true
allow_anonymous false
acl_file {_INSTALLED_IN}/acl

# Nodeward keeps nothing in the broker, so nobody else needs to.
retain_available false
persistent_client_expiration 1h
max_packet_size {MAX_MESSAGE_BYTES + 1024}

# The default of 1,000 drops heartbeats whenever the controller of a large fleet pauses.
max_queued_messages 200000
max_queued_bytes {64 * 2**20}
set_tcp_nodelay true
"""

_ENROLLED = "pattern readwrite nodeward/%u/state\npattern read nodeward/%u/requests\n"


def acl(holders: Iterable[Holder]) -> str:
    """Patterns for the nodes that enrol, and an entry for each client whose certificate is from the folder."""
    entries = ["# Written by `nodeward pki` at every change. Edits are lost.\n", _ENROLLED]
    for holder in holders:
        if holder.revoked and holder.cluster:  # it may have enrolled too
            entries.append(f"user {topics.of_node(holder.cluster, holder.name)}\ntopic deny #\n")
        if not holder.revoked and (rights := _rights(holder)):
            entries.append(f"user {holder.identity}\n" + "".join(f"topic {right}\n" for right in rights))
    return "\n".join(entries)


def _rights(holder: Holder) -> list[str]:
    if holder.cluster:
        # A node reads its own state only to tell whether the broker passes it on.
        address = holder.cluster, holder.name
        return [f"readwrite {topics.state(*address)}", f"read {topics.requests(*address)}"]
    if holder.name == "controller":
        return [f"read {topics.ALL_STATES}", f"write {topics.requests('+', '+')}", f"readwrite {topics.echo('+')}"]
    return []
