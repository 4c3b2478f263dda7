"""The keys of the state table. docs/formats.md says what each partition holds.

These spellings are stored, so they never change. The outbox lives in this table too, but other languages
write it, so its keys are with its format, in `sources/outbox_rows.py`.
"""

from enum import StrEnum

from tailrace.plan.values import Item, Key, digest

_ONLY_ITEM = "ROW"  # the sort key in a partition that stands for one derived row


def state_key(partition: str, sort: str) -> Item:
    return {"PK": {"S": partition}, "SK": {"S": sort}}


def _sortable(number: int) -> str:
    return f"{number:010}"


# The deployment as a whole.

FLEET = "FLEET"
"""The partition that one Query turns into a picture of the whole deployment."""


class FleetItem(StrEnum):
    """A kind of item in the FLEET partition. Its sort key is the kind, then `#` and a name if it has one."""

    META = "META"
    PROJECTION = "PROJECTION"
    WORKER = "WORKER"
    RESULTS = "RESULTS"
    LOG = "LOG"


META_KEY = state_key(FLEET, FleetItem.META.value)
PROJECTION_PREFIX = f"{FleetItem.PROJECTION}#"


def projection_key(name: str) -> Item:
    return state_key(FLEET, PROJECTION_PREFIX + name)


def heartbeat_key(worker: str) -> Item:
    return state_key(FLEET, f"{FleetItem.WORKER}#{worker}")


def results_key(name: str) -> Item:
    return state_key(FLEET, f"{FleetItem.RESULTS}#{name}")


def registry_head_key(log_id: str) -> Item:
    return state_key(FLEET, f"{FleetItem.LOG}#{digest(log_id)}")


def split_fleet_key(sort_key: str) -> tuple[str, str]:
    """Returns the kind and the name of an item in the FLEET partition."""
    kind, _, name = sort_key.partition("#")
    return kind, name


# Shards and lanes.


def shards_partition(log_id: str) -> str:
    return f"SHARDS#{digest(log_id)}"


def shard_sort_key(number: int) -> str:
    return _sortable(number)


LISTING_TURN_KEY = state_key("LISTING", "TURN")


def lanes_partition(projection: str) -> str:
    return f"LANE#{projection}"


def lanes_start(generation: int) -> str:
    """Returns a sort key that lies after the lanes of older generations, and before those of this one."""
    return _sortable(generation)


def lanes_prefix(generation: int, epoch: str) -> str:
    return f"{lanes_start(generation)}#{epoch}#"


def lane_key(projection: str, generation: int, epoch: str, shard: int) -> Item:
    return state_key(lanes_partition(projection), lanes_prefix(generation, epoch) + _sortable(shard))


# Dead letters.


def letters_partition(projection: str) -> str:
    return f"LETTER#{projection}"


def letter_key(projection: str, letter_id: str) -> Item:
    return state_key(letters_partition(projection), letter_id)


def letter_tallies_partition(projection: str) -> str:
    return f"TALLY#{projection}"


def payload_key(letter_id: str, part: int) -> Item:
    return state_key(f"PAYLOAD#{letter_id}", f"{part:02}")


# The bookkeeping of aggregate rows.


def shadow_prefix(view: str) -> str:
    return f"SHADOW#{view}#"


def shadow_key(view: str, row_digest: str) -> Key:
    return shadow_prefix(view) + row_digest, _ONLY_ITEM


def empty_shadows_partition(view: str) -> str:
    return f"EMPTY#{view}"


def top_index_prefix(view: str) -> str:
    return f"MEMBER#{view}#"


def top_index_partition(view: str, attribute: str, row: Key) -> str:
    return top_index_prefix(view) + digest(attribute, *row)


def view_of_bookkeeping(partition: str) -> str:
    """Returns the view's name, if this is the partition of a shadow or of a top index."""
    _, _, rest = partition.partition("#")
    name, _, _ = rest.partition("#")
    return name


# The views that the client keeps. These partitions begin with FLEET because a client may write before any
# command has, and a table that has only such partitions counts as unused.

MUTATION_RECORDS = f"{FLEET}#MUTATION"
DROPPED_MUTATIONS = f"{MUTATION_RECORDS}#DROPPED"
ANCHOR_SORT_KEY = _ONLY_ITEM


def mutation_record_key(view: str) -> Item:
    return state_key(MUTATION_RECORDS, view)


def dropped_mutation_key(view: str) -> Item:
    return state_key(DROPPED_MUTATIONS, view)


def anchor_prefix(view: str) -> str:
    return f"{FLEET}#ANCHOR#{view}#"


def anchor_partition(view: str, key: Key) -> str:
    """Returns the partition of a row's anchor. The key is hashed, so nothing of a deleted item stays."""
    return anchor_prefix(view) + digest(*key)


def anchor_key(partition: str) -> Item:
    return state_key(partition, ANCHOR_SORT_KEY)


def client_guard_key(number: int) -> Item:
    return state_key(f"{FLEET}#GUARD#{number}", "GUARD")


# What sinks keep.

SECRET_KEY = state_key("SECRET", "IDS")


def receipts_prefix(projection: str) -> str:
    return f"RECEIPT#{projection}#"


def receipts_partition(projection: str, generation_label: str) -> str:
    return receipts_prefix(projection) + generation_label


def intents_partition(projection: str) -> str:
    return f"INTENT#{projection}"
