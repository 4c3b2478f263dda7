"""Checks that the item which is stored at a write's key is the row that the caller means."""

from tailrace.client.errors import AlreadyExists, InvalidWrite
from tailrace.dynamo.images import Image
from tailrace.errors import BadRecord
from tailrace.plan.entities import EntityPlan
from tailrace.plan.values import Item, Values

_PLAIN_CLIENT = "change it with a plain DynamoDB client"


def wrong_tag_error(entity: EntityPlan, item: Item) -> AlreadyExists:
    """Returns the error for an item with the entity's key, but not its tag."""
    assert entity.tag
    attribute = entity.tag[0]
    if attribute in item:
        return AlreadyExists(
            f"the item at this {entity.name}'s key has another value in {attribute}, so it is not a "
            f"{entity.name}; Delete it as what it is first, or in the same transaction"
        )
    return AlreadyExists(
        f"the item at this {entity.name}'s key has no {attribute}, so it may not be a {entity.name}; "
        f"{_PLAIN_CLIENT}, or give it that attribute"
    )


def require_key_matches_fields(image: Image) -> None:
    """Refuses an item whose key and fields disagree, since either could be what other rows go by."""
    entity = image.entity
    if image.fault:
        raise InvalidWrite(f"{image.fault}; {_PLAIN_CLIENT}")
    try:
        spelled = entity.key.render(image)
    except BadRecord as error:
        if entity.tag and not _has_key_fields(image):
            return  # its tag says what it is, and a put repairs it
        raise InvalidWrite(f"the item at this key cannot be written back: {error}; {_PLAIN_CLIENT}") from None
    if spelled != image.key:
        raise InvalidWrite(
            f"this {entity.name}'s key is not what {', '.join(entity.key.fields)} give in {entity.key}, so "
            "the client cannot write it back. If keys hold a field in one case, write it as {id:lower} or "
            "{id:upper}; for another form, put a computed field that gives it in the template"
        )


def require_key_fields(image: Image, wanted: Values) -> None:
    """Refuses an item whose key fields are not those wanted.

    Two rows have one key if a field of theirs holds the template's delimiter.
    """
    if not _has_key_fields(image):
        return
    for name, value in wanted.items():
        if not image.entity.key.same_spelling(name, image[name], value):
            raise InvalidWrite(
                f"another {image.entity.name}, with a different {name}, has the same key, since a field "
                f"holds the delimiter of {image.entity.key}; give the fields of the row that is stored"
            )


def _has_key_fields(image: Image) -> bool:
    entity = image.entity
    attributes = [entity.fields[name].attribute for name in entity.key.fields]
    return all(attribute in image.item for attribute in attributes if attribute)
