"""The file of recent requests."""

import pytest

from journal.recent import FILE, RecentSends

# Version 1, frozen: an unused slot, then request 1 with nonce 1,700,000,000,000 and the key "a".
SAMPLE = bytes(32) + bytes.fromhex(
    "0000000000000001 0000018bcfe56800 ca978112ca1bbdcafac231b39a23dc4d"
)


def test_the_frozen_sample_opens(tmp_path):
    (tmp_path / FILE).write_bytes(SAMPLE)
    recent = RecentSends(tmp_path)
    recent.close()
    assert recent.earlier_nonce == 1_700_000_000_000
    assert (recent.was_sent_earlier("a"), recent.was_sent_earlier("b")) == (True, False)


def test_the_oldest_requests_make_way_and_the_file_does_not_grow(tmp_path):
    recent = RecentSends(tmp_path)
    for nonce in range(5000):
        recent.add(nonce, str(nonce))
    recent.close()
    (recent := RecentSends(tmp_path)).close()
    assert (recent.earlier_nonce, (tmp_path / FILE).stat().st_size) == (4999, 4096 * 32)
    assert (recent.was_sent_earlier("903"), recent.was_sent_earlier("904")) == (False, True)


@pytest.mark.parametrize("damage", [lambda p: p.mkdir(), lambda p: p.write_bytes(b"\xff" * 99)])
def test_a_damaged_file_stops_nothing(tmp_path, damage):
    damage(tmp_path / FILE)
    recent = RecentSends(tmp_path)
    recent.add(1, "a")
    recent.close()
    assert not recent.was_sent_earlier("b")
