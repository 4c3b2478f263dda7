"""Shelves and books in one table, with each kind of join, lookup and cascade that a test asks for."""

from itertools import count

_HEAD = """
import tailrace as tr
from tailrace import Attr

app = tr.Table("app", pk="PK", sk="SK")
cards = tr.Table("cards", pk="PK", sk="SK")

class Shelf(tr.Entity, table=app, pk="SHELF#{shelfId}", sk="SHELF"):
    shelfId: Attr[str]
    room: Attr[str]

class Book(tr.Entity, table=app, pk="BOOK#{bookId}", sk="BOOK"):
    bookId: Attr[str]
    shelfId: Attr[str | None] = tr.attr(default=None)
    title: Attr[str]
"""
LOOKUP = """    room: tr.Derived[str | None] = tr.derived(lambda: tr.lookup(Shelf.room, via=Book.shelfId))
"""
"""It is a field of Book, and so must come first."""
LOOKUP_VIEW = """
class Card(tr.View, table=cards, pk="CARD#{bookId}", sk="CARD"):
    bookId = tr.key(Book.bookId)
    title = tr.copy(Book.title)
    room = tr.lookup(Shelf.room, via=Book.shelfId)
"""
JOIN = """
class Placed(tr.View, pk="PLACED#{bookId}", sk="PLACED", join=tr.join(Book.shelfId, Shelf.shelfId)):
    bookId = tr.key(Book.bookId)
    title = tr.copy(Book.title)
    room = tr.copy(Shelf.room)
"""
CASCADE = """
books = tr.cascade(Shelf, Book, name="books")
"""
CLEAR = CASCADE.replace("name=", "clear=True, name=")

_numbers = count()


def library(folder, *parts):
    """Writes the models with these parts, and returns their path."""
    path = folder / f"library_{next(_numbers)}.py"
    path.write_text(_HEAD + "".join(parts))
    return str(path)


def shelf(id, room="hall"):
    return {"PK": f"SHELF#{id}", "SK": "SHELF", "shelfId": str(id), "room": room}


def book(id, shelf_id="s", title="title", **more):
    key = {"PK": f"BOOK#{id}", "SK": "BOOK"}
    return key | {"bookId": str(id), "shelfId": str(shelf_id), "title": title} | more
