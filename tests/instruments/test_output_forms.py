import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from measuring_once import declaring

from fitness.core.composite import Fitness
from fitness.core.metric import Metric
from fitness.instruments.output_reader import OutputReader


def parse(text, *names, fitness=None, reader=None):
    return (reader or OutputReader()).read([text], fitness or declaring(*names), 0, 0.0, "")


@pytest.mark.parametrize(
    ("text", "name", "value"),
    [
        ('{"score": 47}', "score", 47),
        ('== banner {x} ==\n{\n  "a": {\n    "b": 2\n  }\n}\nDone.', "a.b", 2),
        ('RESULT: {"score": 1}\n{"score": 2}{"score": 3} bye', "score", 3),
        ('{"score": 5}\n{"event": "done"}', "score", 5),
        ('{"tests": {"score": 8, "max": 10}}', "tests", 8),
        ('{"score": 3, "parts": {\n"x": {\n"score": 9\n}}}', "score", 3),
        ('{"parts": [{"name": "lint", "score": 4, "max": 5}]}', "parts.lint", 4),
        ('{"build": "pass", "lint": "FAIL"}', "build", 1),
        ('{"build": "pass", "lint": "FAIL"}', "lint", 0),
        ('{"Accuracy": "95%"}', "accuracy", 95),
        ('{"score": 4, "feedback": "score: 9"}', "score", 4),
        ('{"cases": {"p": {"a": 1}, "q": {"a": "fail"}}}\n3', "a", 0.5),
        ("{'loss': np.float64(0.25), 'acc': 1}", "loss", 0.25),
        ("{ score: 5, other: 2 }", "score", 5),
        ("METRIC total_µs=15200", "total_µs", 15200),
        ("METRIC score=5\nscore: 3", "score", 5),
        ("METRIC a=1 b=2", "b", 2),
        ("METRIC score 6", "score", 6),
        ("score: 1\nscore=2\nall done in 3 s", "score", 2),
        ("score: 1\nscore: being uploaded", "score", 1),
        ("score: 1\nbest score: 9\nold_score=8\n4", "score", 1),
        ("Docs Quality: 47 / 100", "docs_quality", 47),
        ("  ✓ Tests:   47/50 (94%)", "tests", 47),
        ("Coverage ........ 81.5%", "coverage", 81.5),
        ("val_bpb:          0.997900\nseconds: 300.1", "val_bpb", 0.9979),
        ("epoch 3 loss=0.2 acc=0.9", "loss", 0.2),
        ("loss: 0.2 acc: 0.9", "acc", 0.9),
        ("loss: 0.2 val loss: 0.3", "loss", 0.2),
        ("loss: 0.2 val loss: 0.3", "val_loss", 0.3),
        ("acc=0.9,loss=0.2;n=3", "loss", 0.2),
        ("Epoch 3/9 - loss: 0.2 - val_loss: 0.3", "loss", 0.2),
        ("2027-01-02 10:00:01,123 INFO accuracy: 0.9", "accuracy", 0.9),
        ("INFO:root:accuracy: 0.9", "accuracy", 0.9),
        ("[eval] Final accuracy = 0.9.", "accuracy", 0.9),
        ("**Score:** 12", "score", 12),
        ("recall@10: 0.5", "recall@10", 0.5),
        ("latency (µs): 12", "latency (µs)", 12),
        ("Latency (μs) = 12", "latency (µs)", 12),
        ("Latency (ms): 12", "latency", 12),
        ("eval:f1=0.5", "eval:f1", 0.5),
        ("val/loss: 0.5", "val/loss", 0.5),
        ("F1: 1\nf1: 2", "f1", 2),
        ("score\t5", "score", 5),
        ("score 5", "score", 5),
        ("name;value\nscore;5", "score", 5),
        ("| score | 5 |", "score", 5),
        ("score,5,good", "score", 5),
        ("score;0,5", "score", 0.5),
        ("loss   acc\n0.2    0.8", "acc", 0.8),
        ('loss,acc,\nnats,share,\n"1,234.5",0.8,', "loss", 1234.5),
        ("score -> 5", "score", 5),
        ("loss,acc\n0.9,0.1\n0.2,0.8", "acc", 0.8),
        ("| loss | acc |\n|---|---|\n| 0.2 | 0.8 |", "loss", 0.2),
        ("\ufeffscore: 5\r\n", "score", 5),
        ("\x1b[1mscore\x1b[0m: \x1b[32m5\x1b[0m", "score", 5),
        (" 10%|#  | 1/9 [00:01<00:09, 1.0it/s]\r100%|###|\rscore: 5", "score", 5),
        ("x: 1e-3", "x", 0.001),
        ("x: −1.5E+2", "x", -150),
        ("x: .5", "x", 0.5),
        ("x: 12.5 ms", "x", 12.5),
        ("x: 0.91 ± 0.02", "x", 0.91),
        ("x: 120 req/s", "x", 120),
        ("x: 1,234,567", "x", 1234567),
        ("x: 1,234.5", "x", 1234.5),
        ("x: 1.234,5", "x", 1234.5),
        ("x: 0,125", "x", 0.125),
        ("x: 1_000", "x", 1000),
        ("x: $0.12", "x", 0.12),
        ("x: tensor(0.5, device='cuda:0')", "x", 0.5),
        ("real\t1m2.5s", "real", 62.5),
        ("latency_ms: 1.2 s", "latency_ms", 1200),
        ("size_kb: 2 MB", "size_kb", 2000),
        ("loading 3 files\n47\n", "anything", 47),
        ("12.5 ms\nOK\n3 warnings", "anything", 12.5),
    ],
)
def test_forms(text, name, value):
    reading = parse(text, name)
    assert (reading.error, reading.metrics.get(name)) == (None, value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x: 1,234", "thousands separator"),
        ("1,234", "thousands separator"),
        ('{"x": "1,234"}', "thousands separator"),
        ("x: 1 234", "ambiguous"),
        ("x,12,5", "missing"),
        ("x: 1.2.3", "not one number"),
        ("x: 1:30", "minutes or hours"),
        ("x: 2027-01-02", "missing"),
        ("x: 0x1F", "missing"),
        ("x: 1\nx: nan", "nan"),
        ("x: 1\nx: -inf", "inf"),
        ("x: 1\nx: N/A", "None"),
        ("x: 1e999", "inf"),
        ("x=True", "True"),
        ('{"x": true}', "True"),
        ('{"x": NaN}', "nan"),
        ('{"x": [1, 2]}', "[1, 2]"),
        ('{"x": "3 of them crashed"}', "crashed"),
        ("train x: 1\nval x: 2", "found: train x, val x"),
        ('{\n "a": .5,\n "b": {\n  "x": 3\n }\n}', "JSON is broken"),
        ("{'inner': {'x': 3}}", "missing"),
        ("", "missing"),
    ],
)
def test_unusable_output_names_the_metric_and_the_cause(text, cause):
    reading = parse(text, "x")
    assert reading.metrics == {}
    assert "'x'" in reading.error and cause in reading.error


def test_a_bare_number_needs_a_single_metric():
    assert "missing" in parse("5", "a", "b").error


def test_a_percentage_follows_the_scale_of_the_anchors():
    fraction = Fitness({"acc": Metric(worst=0.5, best=1)})
    assert parse("acc: 95%", fitness=fraction).metrics == {"acc": 0.95}


def test_a_failure_is_not_zero_where_zero_would_be_good():
    smaller = Fitness({"t": Metric(direction="minimize")})
    assert "fail, not a number" in parse("t: failed", fitness=smaller).error
    larger, reader = Fitness({"ll": Metric(direction="maximize")}), OutputReader()
    assert parse('{"ll": -3}', fitness=larger, reader=reader).error is None
    assert parse('{"ll": "fail"}', fitness=larger, reader=reader).error


def test_a_changing_unit_is_converted_or_refused():
    reader = OutputReader()
    readings = [parse(f"t: {text}", "t", reader=reader) for text in ("950 ms", "1.2s", "3 MB")]
    assert [reading.metrics.get("t") for reading in readings] == [950, 1200, None]
    assert [parse(f"n: {n}", "n", reader=reader).metrics["n"] for n in ("999", "1.2k")] == [
        999,
        1200,
    ]


def test_other_numbers_are_recorded_and_cost_survives_a_failure():
    assert parse("a: 1\nmemory: 3 MB\nat 10:30\nEpoch 7 loss: 1", "a").metrics == {
        "a": 1,
        "memory": 3,
    }
    assert parse("cost_usd: 0.25\na: nan", "a").cost == 0.25


@pytest.mark.parametrize("line", ["a: 5", "a: 5 " + "x" * 9000, "METRIC a=5", '{"a": 5}'], ids=len)
def test_a_value_is_found_far_above_the_end(line):
    assert parse(f"{line}\n" + "cleaning up\n" * 3000, "a").metrics["a"] == 5


HOSTILE = ['{"a":', "{", '{"', "1,", "a:", "a=1 ", " ", "\x1b[", "\x1b]", "9", "\n", ".", "a,", "["]


@pytest.mark.parametrize("piece", HOSTILE)
def test_hostile_output_is_survived(piece):
    """Quadratic work on these would take minutes."""
    assert parse(piece * 100_000 + "\n\nscore: 5", "score").metrics["score"] == 5


def test_limits():
    assert "nested" in parse('{"a":' * 40 + "1" + "}" * 40, "a").error
    assert len(parse(json.dumps({f"m{n}": n for n in range(5000)}), "m4999").metrics) == 1000


names = st.from_regex(r"[a-z][a-z0-9_@./]{0,10}[0-9]", fullmatch=True)
forms = st.sampled_from(['{{"{}": {}}}', "METRIC {}={}", "{}: {}", "{}={}", "{} = {} / 100"])


@given(names, st.floats(-1e300, 1e300), forms, st.sampled_from(["\n", "\r\n"]), st.booleans())
def test_any_number_in_any_form_comes_back_exactly(name, value, form, newline, upper):
    line = form.format(name.upper() if upper else name, repr(value))
    assert parse(newline.join(["starting", line, "done"]), name).metrics[name] == value


pieces = [*'a{}[]":=,.-e%/ \n\t|', "1", "234", "nan", "ms", "1m", "s", "cases", "cost_usd", "İ"]


@given(st.text() | st.lists(st.sampled_from(pieces), max_size=30).map("".join))
def test_any_text_gives_finite_numbers_or_an_error(text):
    reading = parse(text, "a")
    assert (reading.error is None) == ("a" in reading.metrics)
    assert all(map(math.isfinite, reading.metrics.values()))
