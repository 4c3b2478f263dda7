"""Dead letters about a derived row that cannot be written whole."""

import msgspec

from tailrace.dynamo.errors import ServiceError
from tailrace.dynamo.images import as_created
from tailrace.plan.values import Item, Key
from tailrace.state.failures import RecordFailure

FOREIGN_ITEM = (
    "an item that tailrace did not write stands at this row's key, and is left alone; move that item, "
    "change the view's key, or replace it with `tailrace rebuild --adopt`"
)
WITHOUT_LISTS = (
    "the row would pass DynamoDB's 400 KB, or holds a value that an index of the table does not take, so it "
    "keeps its sums and has dropped the rest; they come back once that member is mended or removed"
)
OVERFLOWED = (
    "the members that its lists keep of removed items would pass DynamoDB's 400 KB, so the row keeps its "
    "sums and shows no list; copy less into them, and run `tailrace rebuild --reset`"
)
OUT_OF_RANGE = (
    "a total is beyond DynamoDB's numbers, so the row shows the nearest that it holds; mend the items whose "
    "values are that large"
)
NO_ROOM = (
    "the row has no room for its derived fields within DynamoDB's 400 KB, or an index of the table does not "
    "take them; they come back once it shrinks"
)
NO_ROOM_FOR_COPY = (
    "a looked-up value would take this row past DynamoDB's 400 KB, or is one that an index of the table does "
    "not take, such as an empty one; mend it on the parent, or shrink the row"
)


def refused(error: ServiceError) -> str:
    """Returns the reason for the letter of a row that DynamoDB does not take."""
    return f"DynamoDB refuses the derived row: {error.detail}. Mend its source, or copy less"


def version_at(seconds: float) -> int:
    """Returns a letter's version where several lanes write one row, so only time can order their failures."""
    return int(seconds * 1000)


def blocked(key: Key, reason: str, version: int, row: Item | None = None) -> RecordFailure:
    """Returns the letter of a row that is not written. Give `row` where the letter is its only copy."""
    return RecordFailure("blocked", reason, as_created("", key, _payload(row or {})), version)


def incomplete(key: Key, reason: str, version: int) -> RecordFailure:
    """Returns the letter of a row that is written, but lacks some of its values."""
    return RecordFailure("too_big", reason, as_created("", key, _payload({})), version)


def _payload(item: Item) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(item))
