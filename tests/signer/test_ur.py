import random
import zlib
from itertools import islice

import cbor2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from signer import bytewords, fountain
from signer.ur import MAX_SEQUENCE, UR, Decoder, fragment_count, ur_part, ur_parts
from tests.signer.rig import plain_parts, refusal
from tests.support.outside import vectors

WORDS, FOUNTAIN, URS = (vectors(f"qr/{name}.json") for name in ("bytewords", "fountain", "ur"))
CODES = vectors("qr/pairing.json") + vectors("qr/signing.json")


def joined(parts):
    decoder = Decoder()
    return next(filter(None, map(decoder.add, parts)), None)


def part(label, *fields):
    return f"ur:bytes/{label}/{bytewords.encode(cbor2.dumps(fields))}"


def test_bytewords_vectors():
    pairs = "".join(word[0] + word[-1] for word in WORDS["words"])
    assert bytewords.encode(bytes(range(256)))[:512] == pairs
    for case in WORDS["vectors"]:
        assert bytewords.encode(bytes.fromhex(case["hex"])) == case["minimal"]
        assert bytewords.decode(case["minimal"]).hex() == case["hex"]
    for case in WORDS["crc32"]:
        checksum = bytewords.encode(bytes.fromhex(case["crc32"]))[:8]
        assert bytewords.encode(case["text"].encode())[-8:] == checksum
    assert [bytewords.decode(text) for text in WORDS["bad_checksum_minimal"]] == [None]


def test_generator_vectors():
    for case in FOUNTAIN["xoshiro_next_mod_100"]:
        generator = fountain.Xoshiro(bytes.fromhex(case["seed_hex"]))
        assert [generator.next() % 100 for _ in range(100)] == case["values"]
    generator = fountain.Xoshiro(b"Wolf")
    assert [1 + generator.below(10) for _ in range(100)] == FOUNTAIN["xoshiro_next_int"]["values"]
    generator, case = fountain.Xoshiro(b"Wolf"), FOUNTAIN["sampler"]
    assert [generator.weighted(case["weights"]) for _ in range(500)] == case["values"]
    generator = fountain.Xoshiro(b"Wolf")
    rounds = [[1 + index for index in generator.shuffled(10)] for _ in range(10)]
    assert rounds == FOUNTAIN["shuffle"]["rounds"]
    degrees = [fountain.draw_degree(fountain.Xoshiro(b"Wolf-%d" % i), 11) for i in range(1, 201)]
    assert degrees == FOUNTAIN["degree"]["values"]


def test_fragment_vectors():
    for case in FOUNTAIN["fragment_length"]:
        assert fountain.fragment_size(case["message_len"], case["max"]) == case["fragment_len"]
    case = FOUNTAIN["partition"]
    fragments = fountain.split(bytes.fromhex(case["message_hex"]), case["max"])
    assert [fragment.hex() for fragment in fragments] == case["fragments"]
    case = FOUNTAIN["fragment_choice"]
    chosen = [sorted(fountain.mixed_indexes(n, 11, case["checksum"])) for n in range(1, 31)]
    assert chosen == case["indexes"]
    case = FOUNTAIN["part_cbor"]
    parts = ur_parts(UR("bytes", bytes.fromhex(case["message_hex"])), case["max_fragment_len"])
    bodies = [bytewords.decode(text.lower().split("/")[2]).hex() for text in islice(parts, 20)]
    assert bodies == case["parts"]


def test_ur_vectors():
    single = UR("bytes", bytes.fromhex(URS["single"]["cbor_hex"]))
    assert list(ur_parts(single, 200)) == [URS["single"]["ur"].upper()]
    assert joined([URS["single"]["ur"]]) == single
    case = URS["multipart"]
    whole = UR("bytes", bytes.fromhex(case["cbor_hex"]))
    assert list(islice(ur_parts(whole, 30), 20)) == [text.upper() for text in case["parts"]]
    assert joined(reversed(case["parts"])) == whole


@pytest.mark.parametrize("case", CODES, ids=lambda case: case["id"])
def test_codes_of_wallet_makers(case):
    assert joined(case["parts"]) == UR(case["type"], bytes.fromhex(case["cbor_hex"]))


@given(st.integers(1, 1500), st.integers(10, 300), st.integers(0, 200), st.integers(0, 2**32))
def test_a_reader_that_joins_late_and_misses_frames_gets_the_message(length, limit, late, seed):
    chance = random.Random(seed)
    ur = UR("bytes", chance.randbytes(length))
    count = fragment_count(ur, limit)
    seen = (n for n in range(late + 1, late + 12 * count + 200) if chance.random() < 0.6)
    assert joined(ur_part(ur, limit, n) for n in seen) == ur


@given(st.binary(min_size=1, max_size=200), st.data())
def test_one_wrong_letter_is_noticed(message, data):
    text = ur_part(UR("bytes", message), 40, 1)
    at = data.draw(st.integers(text.rindex("/") + 1, len(text) - 1))
    letter = data.draw(st.sampled_from("ABCDEFGHIJKLMNOPQRSTUVWXYZ").filter(text[at].__ne__))
    assert refusal(Decoder().add, text[:at] + letter + text[at + 1 :]).code == "bad-code"


def test_two_interleaved_urs_stay_apart_and_late_parts_start_nothing():
    first, second = UR("bytes", b"a" * 90), UR("bytes", b"b" * 90)
    decoder = Decoder()
    pairs = list(zip(plain_parts(first, 30), plain_parts(second, 30), strict=True))
    assert [decoder.add(text) for text in (*pairs[0], *pairs[1], *pairs[1])] == [None] * 6
    assert str(decoder.progress) == "2 of 3 parts"
    assert [decoder.add(text) for text in pairs[2]] == [first, second]
    assert decoder.add(ur_part(first, 20, MAX_SEQUENCE)) == first
    assert decoder.progress is None


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (part("1-4000000000", 1, 4_000_000_000, 100, 0, b"x"), "too-large"),
        (part("1-2", 1, 2, 2**60, 0, b"x"), "too-large"),
        ("ur:bytes/" + "ae" * 100_000, "too-large"),
        (part("2-2", 1, 2, 2, 0, b"x"), "bad-code"),
        (part("0-2", 0, 2, 2, 0, b"x"), "bad-code"),
        (part("1-0", 1, 0, 0, 0, b""), "bad-code"),
        (part("1-2", 1, 2, 9, 0, b"x"), "bad-code"),
        (part("3-2", 3, 2, 2, -1, b"x"), "bad-code"),
        (part("1-2", 1, 2, 2, 0, "eA=="), "bad-code"),
        (part("1-1", 1, 1, 1, zlib.crc32(b"y"), b"x"), "bad-code"),
        ("ur:bytes/1-2/" + bytewords.encode(b"\x81" * 5000), "bad-code"),
        ("ur:bytes/1-2/" + bytewords.encode(b"\x9b" + b"\x7f" * 8), "bad-code"),
        ("ur:bytes/", "bad-code"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_parts(text, code):
    assert refusal(Decoder().add, text).code == code
