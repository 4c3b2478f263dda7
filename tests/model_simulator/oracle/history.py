"""The history of the application's writes, and the events that they are."""

from dataclasses import dataclass, field


@dataclass
class Write:
    """One change to an item. None stands for no item."""

    place: tuple  # the table's name, and the key
    old: dict | None
    new: dict | None
    ttl: bool = False
    derived: dict = field(default_factory=dict)  # the derived attributes that stood beside `old`


@dataclass
class Commit(Write):
    """A change as the store saw it: anyone's, to any item, with every attribute."""

    at: float = 0
    by_tailrace: bool = False  # or by its client


def table_after(history):
    """Returns the items that these writes leave, by place, in the order of their last writes."""
    items = {}
    for write in history:
        items.pop(write.place, None)
        if write.new is not None:
            items[write.place] = write.new
    return items


def event_of(old, new):
    if old is None:
        return "created"
    return "removed" if new is None else "updated"


def is_followed(follow, event, write):
    return event in follow.events and not (write.ttl and follow.ignore_ttl)
