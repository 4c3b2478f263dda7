"""Reading rows that share the start of a key, a page at a time."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar

from tailrace.client.indexes import IndexReader
from tailrace.client.items import require_key_size
from tailrace.client.ranges import FieldRange, Stretch
from tailrace.dynamo import reads
from tailrace.dynamo.actions import Expression
from tailrace.dynamo.calls import Dynamo
from tailrace.dynamo.codec import decode, decode_key, encode
from tailrace.dynamo.images import Image, image_of
from tailrace.errors import BadRecord, UsageError
from tailrace.plan.entities import EntityPlan, TablePlan
from tailrace.plan.keys import KEY_BYTES, KeyShape, Template
from tailrace.plan.values import Item, Scalar, Value, Values, pack, unpack

R = TypeVar("R")

_CURSOR_FORMAT = "1."
_LARGEST_QUERY_LIMIT = 2**31 - 1
_QUERIES_PER_PAGE = 10  # other models' rows may lie in between
_RANGE_TESTS: dict[tuple[str, ...], str] = {
    ("low", "high"): "BETWEEN :low AND :high",
    ("low",): ">= :low",
    ("high",): "<= :high",
}


@dataclass(frozen=True)
class Page(Generic[R]):
    """Some rows of a listing. There may be more while there is a cursor, even after a short or empty page."""

    rows: list[R]
    cursor: str | None


@dataclass(frozen=True)
class Listing:
    """A query for one model's rows, by the leading fields of a key."""

    table: TablePlan
    rows: EntityPlan
    known: Values  # the partition key's fields, and some leading ones of the sort key
    index: IndexReader | None = None
    descending: bool = False
    within: FieldRange | None = None  # of the first field that is not known

    async def page(self, dynamo: Dynamo, limit: int, max_limit: int, cursor: str | None) -> Page[Any]:
        """Returns up to `limit` rows, from after the cursor or from the start."""
        if not isinstance(limit, int) or not 1 <= limit <= max_limit:
            raise UsageError(f"limit must be a whole number from 1 to {max_limit:,}; page on with the cursor")
        options: dict[str, Any] = {"ScanIndexForward": not self.descending}
        if self.index:
            options |= {"IndexName": self.index.name, "ConsistentRead": False}
        condition = self._key_condition()
        last_key = None
        if cursor is not None:
            last_key = self._decode_cursor(str(cursor))
        if self.within and self._stretch is None:
            return Page([], cursor=None)
        found: list[Image] = []
        for attempt in range(_QUERIES_PER_PAGE):
            wanted = limit - len(found)
            if self.within:
                wanted <<= attempt  # many of the keys that are read may be outside the range
            page = await reads.query_page(
                dynamo,
                self.table.name,
                condition,
                last_key,
                Limit=min(wanted, _LARGEST_QUERY_LIMIT),
                **options,
            )
            items = page["Items"]
            if self.index:
                items = await self.index.whole(items)
            found += self._matching(items)
            last_key = page.get("LastEvaluatedKey")
            if len(found) > limit:
                del found[limit:]
                last_key = {decode_key(self.table, item): item for item in page["Items"]}[found[-1].key]
            if not last_key or len(found) == limit:
                break
        rows = list(map(self.rows.instantiate, found))
        return Page(rows, cursor=self._encode_cursor(last_key) if last_key else None)

    @property
    def _shape(self) -> KeyShape:
        if self.index:
            return self.rows.indexes[self.index.name]
        return self.rows.key

    @property
    def _key_types(self) -> dict[str, str]:
        """The type of each attribute in a `LastEvaluatedKey`."""
        templates = (*self._shape.templates, *self.rows.key.templates)
        return {template.attribute: template.type for template in templates}

    def _known_key(self) -> tuple[list[Scalar], str]:
        """Returns the leading key attributes that are known whole, and the known start of the next one."""
        whole: list[Scalar] = []
        for template in self._shape.templates:
            if not all(slot.field in self.known for slot in template.slots):
                return whole, self._known_start(template)
            whole.append(template.render(self.known))
        return whole, ""

    def _known_start(self, template: Template) -> str:
        if template.type != "S":
            return ""
        prefix = ""
        for part in template.parts:
            if isinstance(part, str):
                prefix += part
            elif part.field in self.known:
                prefix += part.text(self.known[part.field])
            else:
                break
        return prefix

    @cached_property
    def _stretch(self) -> Stretch | None:
        """What a range reads of the first attribute that is not known whole. None if it reads nothing."""
        if self.within is None:
            return None
        whole, prefix = self._known_key()
        sort_parts = whole[self._shape.partition_count :]
        taken = sum(len(part.encode()) for part in sort_parts if isinstance(part, str))
        taken += sum(len(part) for part in sort_parts if isinstance(part, bytes))
        return self.within.keys(prefix, room=max(KEY_BYTES[1] - taken, 0))

    def _key_condition(self) -> Expression:
        whole, prefix = self._known_key()
        attributes = self._shape.attributes
        known = list(zip(attributes, [*whole, prefix] if prefix else whole, strict=False))
        split = self._shape.partition_count
        for key, limit in zip((known[:split], known[split:]), KEY_BYTES, strict=True):
            require_key_size(self.rows, dict(key), limit)
        names = {f"k{i}": attribute for i, attribute in enumerate(attributes)}
        values = {f"k{i}": part for i, part in enumerate(whole)}
        tests = [f"#{name} = :{name}" for name in values]
        following = f"k{len(whole)}"
        if self._stretch:
            ends = {end: value for end, value in asdict(self._stretch).items() if value is not None}
            if ends:
                tests.append(f"#{following} {_RANGE_TESTS[tuple(ends)]}")
                values |= ends
        elif prefix:
            tests.append(f"begins_with(#{following}, :{following})")
            values[following] = prefix
        return Expression(" AND ".join(tests), names, **values)

    def _matching(self, items: list[Item]) -> Iterator[Image]:
        """Yields the items that are rows of the model, have the known fields, and are in the range."""
        for item in items:
            image = image_of(self.rows, decode_key(self.table, item), item)
            if image is None:
                continue
            # An id that holds the delimiter starts like another's key.
            with suppress(BadRecord):
                if not all(self._is_known_value(name, image[name]) for name in self.known):
                    continue
            if self.within is None or self.within.holds(image):
                yield image

    def _is_known_value(self, name: str, value: Value) -> bool:
        """Returns whether the value is the known one, or other text that gives the same key."""
        known = self.known[name]
        slots = [slot for slot in self._shape.slots if slot.field == name]
        if slots and isinstance(value, str):
            return all(slot.text(value) == slot.text(known) for slot in slots)
        return bool(value == known)

    def _encode_cursor(self, last_key: Item) -> str:
        packed = pack(tuple(decode(last_key[attribute]) for attribute in self._key_types))
        return _CURSOR_FORMAT + urlsafe_b64encode(packed).decode()

    def _decode_cursor(self, cursor: str) -> Item:
        """Returns the key in a cursor. Raises `UsageError` unless this listing could have given it."""
        whole, prefix = self._known_key()
        with suppress(ValueError, TypeError, LookupError, ArithmeticError, RecursionError, BadRecord):
            parts = unpack(urlsafe_b64decode(cursor.removeprefix(_CURSOR_FORMAT)))
            key = dict(zip(self._key_types, map(encode, parts), strict=True))
            has_types = all(key[name].get(kind) for name, kind in self._key_types.items())
            has_whole_parts = list(parts[: len(whole)]) == whole
            if self._stretch:
                is_inside = parts[len(whole)] in self._stretch
            else:
                is_inside = not prefix or str(parts[len(whole)]).startswith(prefix)
            if has_types and has_whole_parts and is_inside and self._encode_cursor(key) == cursor:
                return key
        raise UsageError("the cursor is not from this listing; pass one back unchanged, or start without one")
