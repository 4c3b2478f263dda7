"""Where a sample can be read in two ways, `discover` takes the safer one, and a comment says so."""

import pytest

from tests.support.discovering import discovered, table_of

TEN = range(10)
BY_ID = table_of(key=["id"])
TAKEN_FOR_TAG = "is taken for the tag"


def tags(found):
    return {entity.tag[1] for entity in found.plan.entities.values() if entity.tag}


@pytest.mark.parametrize("attribute", ["type", "kind", "itemType"])
@pytest.mark.parametrize("values", [["card"], ["card", "transfer"]])
@pytest.mark.parametrize("key", ["{}{}", "PAYMENT#{}{}"])
def test_a_common_word_in_a_type_attribute_is_not_enough(attribute, values, key):
    items = [{"id": key.format(n, m), attribute: value} for m, value in enumerate(values) for n in TEN]
    found = discovered(items, BY_ID)
    assert not tags(found)
    assert "card" not in found.source.lower()
    assert f"Ambiguous: {attribute} is taken for a field" in found.comments


def test_a_type_is_a_tag_of_some_entities_and_a_property_of_another():
    items = [{"id": f"{name.upper()}#{n}", "type": name, name: 1} for name in ("user", "order") for n in TEN]
    items += [{"id": f"PAYMENT#{n}", "type": ("card", "transfer")[n % 2]} for n in TEN]
    assert tags(discovered(items, BY_ID)) == {"user", "order"}


def test_an_ordinary_attribute_is_no_tag_though_it_goes_with_other_attributes():
    items = [{"id": f"a{n}", "role": "teacher", "subject": "x"} for n in TEN]
    items += [{"id": f"b{n}", "role": "student", "grade": "x"} for n in TEN]
    found = discovered(items, BY_ID)
    assert "teacher" not in found.source.lower()
    assert "suggest several entities" in found.comments


@pytest.mark.parametrize(
    ("attribute", "keys", "are_alike", "is_doubted"),
    [
        ("__typename", ("a", "b"), True, False),
        ("entityType", ("a", "b"), True, False),
        ("_et", ("a", "b"), True, False),
        ("type", ("USER#", "ORDER#"), False, False),
        ("type", ("USER#", "ORDER#"), True, True),
        ("type", ("user:", "order:"), True, True),
        ("type", ("u#", "o#"), True, True),
        ("type", ("a", "b"), False, True),
        ("type", ("A#", "B#"), False, True),
        ("_t", ("a", "b"), False, True),
    ],
)
def test_a_tag_that_its_name_or_the_items_bear_out(attribute, keys, are_alike, is_doubted):
    items = [
        {"PK": f"{key}{n}", attribute: name, "size" if are_alike else f"{name}Size": 1}
        for key, name in zip(keys, ("User", "Order"), strict=True)
        for n in TEN
    ]
    found = discovered(items, table_of(key=["PK"]))
    assert tags(found) == {"User", "Order"}
    assert (TAKEN_FOR_TAG in found.comments) == is_doubted


def test_a_doubtful_tag_that_is_left_off_names_no_class():
    items = [{"PK": f"{n}#{n}", "SK": "META"} for n in TEN] + [{"PK": "x1#1", "SK": "META", "type": "x1"}]
    assert "x1" not in discovered(items).source.lower()


def test_a_dollar_sign_does_not_make_a_constant():
    items = [{"PK": f"${name}#day_{n}", "SK": "META", "day": str(n)} for name in ("AX", "BX") for n in TEN]
    found = discovered(items)
    assert len(found.keys) == 1
    assert "AX" not in found.source


def test_an_item_that_lacks_electrodbs_mark_has_the_keys_of_those_that_have_it():
    items = [{"PK": f"$shop#code_c{n}", "code": f"c{n}", "__edb_e__": "item"} for n in TEN]
    found = discovered([*items, {"PK": "$shop#code_old", "code": "old"}], table_of(key=["PK"]))
    assert list(found.keys.values()) == ["$shop#code_{code:lower}"]


def tasks(*holders):
    return [{"PK": f"USER#user{n}", "SK": f"TASK#{n}"} | dict.fromkeys(holders, f"user{n}") for n in TEN]


@pytest.mark.parametrize("holders", [("assigneeId", "ownerId"), ("createdBy", "ownerId")])
def test_a_part_that_two_attributes_hold_comes_from_the_key(holders):
    found = discovered(tasks(*holders))
    assert found.keys == {"Task": "USER#{userId} / TASK#{taskId}"}
    assert found.plan.entities["Task"].fields["userId"].attribute is None
    assert "Ambiguous: {} and {} hold the same part".format(*holders) in found.comments


def test_the_label_settles_which_attribute_holds_a_part():
    found = discovered(tasks("assigneeId", "userName", "userId"))
    assert found.plan.entities["Task"].fields["userId"].attribute == "userId"
    assert "Ambiguous" not in found.comments


def test_an_index_gets_no_template_from_a_tie_unless_its_attributes_name_settles_it():
    items = [
        task | {"GSI1PK": task["PK"], "state": "open", "state#ownerId": f"open#{task['ownerId']}"}
        for task in tasks("assigneeId", "ownerId")
    ]
    found = discovered(items, table_of(tied=["GSI1PK"], named=["state#ownerId"]))
    indexes = found.plan.entities["Task"].indexes
    assert {name: str(key) for name, key in indexes.items()} == {"named": "{state}#{ownerId}"}


def under_users(*starts):
    return [{"PK": f"USER#{n}", "SK": f"{start}#{n}0", "size": 1} for start in starts for n in TEN]


def test_two_uncommon_words_whose_items_look_alike_are_a_field():
    found = discovered(under_users("ASTHMA", "GOUT"))
    assert "asthma" not in found.source.lower()
    assert "Ambiguous: a field of the key holds only a few words" in found.comments


@pytest.mark.parametrize(
    "starts", [("USER", "ORDER"), ("CREDIT", "DEBIT"), ("ORDER", "COG"), ("ORDER", "COG", "SPROCKET")]
)
def test_labels_stay_constants_though_their_items_look_alike(starts):
    keys = discovered(under_users(*starts)).keys.values()
    assert {key.split(" / ")[1].partition("#")[0] for key in keys} == set(starts)


def test_common_words_that_end_a_key_may_be_values():
    likes = [{"PK": f"USER#{n}", "SK": word} for word in ("book", "game") for n in TEN]
    assert "may be values: book" in discovered(likes).comments

    stored = discovered([like | {"genre": like["SK"]} for like in likes])
    assert list(stored.keys.values()) == ["USER#{userId} / {genre}"]


def test_a_list_with_nulls_keeps_the_type_of_its_other_elements():
    items = [{"id": f"a{n}", "tags": ["x", None], "blanks": [None]} for n in TEN]
    source = discovered(items, BY_ID).source
    assert "tags: Attr[list[str | None]]" in source
    assert "blanks: Attr[list[Any]]" in source
