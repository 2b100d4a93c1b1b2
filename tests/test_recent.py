from lg_context.recent import Recent


def test_the_values_used_last_stay_up_to_their_weight():
    recent = Recent(10, len)
    for value in ("aaaa", "bbbb", "aaaaa", "ccc"):
        recent.put(value[0], value)
    assert sorted(recent.values()) == ["aaaaa", "ccc"]


def test_a_value_over_the_limit_is_kept_alone():
    recent = Recent(10, len)
    recent.put("small", "a")
    recent.put("large", "b" * 50)
    assert recent.values() == ["b" * 50]
    assert (recent.take("large"), recent.get("large")) == ("b" * 50, None)
