"""The files of recent requests."""

import pytest

from journal.recent import SENDS, WEIGHTS, RecentSends, RecentWeights

# Version 1, frozen: an unused slot, then request 1 with nonce 1,700,000,000,000 and the key "a".
SAMPLE = bytes(32) + bytes.fromhex(
    "0000000000000001 0000018bcfe56800 ca978112ca1bbdcafac231b39a23dc4d"
)


def test_the_frozen_sample_opens(tmp_path):
    (tmp_path / SENDS).write_bytes(SAMPLE)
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
    assert (recent.earlier_nonce, (tmp_path / SENDS).stat().st_size) == (4999, 4096 * 32)
    assert (recent.was_sent_earlier("903"), recent.was_sent_earlier("904")) == (False, True)


@pytest.mark.parametrize("damage", [lambda p: p.mkdir(), lambda p: p.write_bytes(b"\xff" * 99)])
def test_a_damaged_file_stops_nothing(tmp_path, damage):
    damage(tmp_path / SENDS)
    recent = RecentSends(tmp_path)
    recent.add(1, "a")
    recent.close()
    assert not recent.was_sent_earlier("b")


# Version 1, frozen: two runs, which had spent 288 and 100 at 1,700,000,000,000 and 30 s later.
WEIGHTS_SAMPLE = bytes.fromhex(
    "0000018bcfe56800 0000000000000120 0000018bcfe5dd30 0000000000000064"
)


@pytest.mark.parametrize(("seconds", "weight"), [(40, 388), (70, 100), (95, 0), (None, 388)])
def test_the_runs_of_the_last_minute_count(tmp_path, seconds, weight):
    (tmp_path / WEIGHTS).write_bytes(WEIGHTS_SAMPLE)
    (run := RecentWeights(tmp_path, seconds and 1_700_000_000_000 + seconds * 1000, 60_000)).close()
    assert run.earlier_weight == weight


def test_in_a_loop_of_restarts_the_weight_does_not_pile_up(tmp_path):
    for now_ms in range(10**6, 2 * 10**6, 10_000):
        run = RecentWeights(tmp_path, now_ms, 60_000)
        run.save(now_ms, 20)
        run.save(now_ms, 50)
        run.close()
    assert run.earlier_weight == 5 * 50
