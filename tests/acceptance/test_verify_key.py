"""`verify --key` on the emulator: what it prints, how it exits, and what it refuses."""

import json

AWKWARD = "a=b\x1b[31m"


def user(name):
    return {"PK": f"USER#{name}", "SK": "PROFILE", "userId": name, "displayName": "Ann", "bio": "Rivers"}


def test_one_users_row_is_shown_compared_and_repaired(tailrace, forum):
    forum.put(user(AWKWARD), user("bo"))
    tailrace.call("rebuild", "profile_card")
    forum.delete({"PK": f"CARD#{AWKWARD}", "SK": "CARD"})
    forum.delete({"PK": "CARD#bo", "SK": "CARD"})
    command = ("verify", "profile_card", "--key", f"userId={AWKWARD}")

    text = tailrace.call(*command, expect=1).stdout
    assert text.startswith('profile_card, only {"userId":"a=b\\u001b[31m"}: 1 missing')
    assert text.count("by a Query") == 2
    assert '{"PK":"USER#a=b\\u001b[31m","SK":"PROFILE"}' in text
    assert "\x1b" not in text

    result = tailrace.call(*command, "--repair", "--json")
    (found,) = json.loads(result.stdout)["projections"]
    (row,) = found["listed"]
    assert (found["key"], found["repaired"], row["difference"]) == ({"userId": AWKWARD}, True, "missing")
    assert [source["key"] for source in row["sources"]] == [{"PK": f"USER#{AWKWARD}", "SK": "PROFILE"}]
    assert "a=b" not in result.stderr
    assert [key for key in forum.items() if key[1] == "CARD"] == [(f"CARD#{AWKWARD}", "CARD")]

    assert "no row and no source item" in tailrace.call("verify", "profile_card", "--key", "userId=x").stdout
    for names in ([], ["profile_card", "doc_history"]):
        refusal = tailrace.call("verify", *names, "--key", "userId=x", expect=2).stderr
        assert "the key fields of profile_card are userId (text)" in refusal
