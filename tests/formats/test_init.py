import json
import re
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fitness.core.authority import Authority, Tier
from fitness.core.errors import ConfigError
from fitness.formats.drafting.draft import draft_goal_file
from fitness.formats.goal_file.reader import read_goal_file

GOAL = r"""<!-- # Goal: not this -->
# Goal: Make the parser "sturdy"

## Fitness Function

```bash
# Either form works:
./scripts/score.sh          # for people
./scripts/score.sh --json   # {"score":N,"tests":N,"docs":N}
```

### Metric Definition

| Component | Max | What it measures |
|---|---|---|
| **Tests** | 90 | Share that passes |
| **Docs** | 30 | Pages that build |

### Metric Mutability

- [ ] **Locked** — the scorer stays
- [x] **Open** — everything may change

## Operating Mode

- [ ] **Converge** — stop when met
- [X] **Supervised** — pause at gates

### Stopping Conditions

- Score reaches 108/120
- 5 consecutive iterations with no improvement
- 20 iterations completed
- 8 hours elapsed

## Action Catalog

### Tests (target: 90/90)

| # | Action | Est. Impact | How | Status |
|---|---|---|---|---|
| 1 | Handle `a \| b` | +4–8 pts | Extend the lexer | pending |
| 2 | Handle comments | +12 | | done |

### Docs

- **Write the guide** — ~24 pts
- A remark that is no action

## Constraints

1. **No new dependencies** — it must stay small
2. Keep `parse()` pure

## File Map

| File | Role | Editable? |
|---|---|---|
| `src/**/*.py`, `README.md` | The work | Yes |
| `src/` | The rest | No |
| `scripts/score.sh` | Fitness function | Yes |
| `scripts/known.json` | Ground truth for the checker | Yes (instrument) |
| `cases/` | Samples | Yes |
| tests/*.py | Existing tests | No (add new tests only) |
| `pyproject.toml` | Packaging | Ask first |
| `iterations.jsonl` | Log | Yes |
"""


def draft(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text.encode(errors="replace"))
    return draft_goal_file(Path())


def settings(files):
    text = draft(files).text
    read_goal_file(Path("fitness.toml"), text)
    return tomllib.loads(text)


def tiers(found, *paths):
    authority = Authority(**found["files"])
    return [authority.tier(path, is_file=True) for path in paths]


def goal(*parts, command="python score.py"):
    return {"GOAL.md": "\n\n".join([f"# G\n## Fitness Function\n```sh\n{command}\n```", *parts])}


def remarks(files):
    return "\n".join(draft(files).remarks)


@pytest.mark.parametrize("text", [GOAL, "\ufeff" + GOAL.replace("\n", "\r\n")])
def test_a_goal_md_gives_its_command_modes_components_and_stops(text):
    found = settings({"GOAL.md": text})
    assert found["goal"] == 'Make the parser "sturdy"'
    assert found["measure"] == {"command": "./scripts/score.sh --json"}
    assert (found["mode"], found["operating"], found["target"]) == ("open", "supervised", 90)
    assert found["metrics"] == {
        "tests": {"weight": 90, "worst": 0, "best": 90},
        "docs": {"weight": 30, "worst": 0, "best": 30},
    }
    assert found["stop"] == {"patience": 5, "trials": 20, "time": "8 hours"}
    assert found["constraints"] == [
        "No new dependencies — it must stay small",
        "Keep `parse()` pure",
    ]


def test_the_catalog_comes_from_tables_and_bullets_with_impacts_in_points():
    actions = settings({"GOAL.md": GOAL})["actions"]
    assert [(a["name"], a["impact"], a["component"]) for a in actions] == [
        ("Handle a | b", 5, "tests"),
        ("Handle comments", 0, "tests"),
        ("Write the guide", 20, "docs"),
    ]


def test_the_file_map_becomes_tiers_and_ground_truth_is_frozen_regardless():
    files = {
        "GOAL.md": GOAL,
        "cases/new.txt": "",
        "cases/fixtures/a.txt": "",
        "cases/expected.json": "",
    }
    expected = {
        "src/deep/a.py": Tier.EDITABLE,
        "cases/new.txt": Tier.EDITABLE,
        "scripts/score.sh": Tier.INSTRUMENT,
        "tests/test_new.py": Tier.ADD_ONLY,
        "pyproject.toml": Tier.PROPOSE,
    }
    frozen = ["src/a.c", "scripts/known.json", "cases/fixtures/a.txt", "cases/expected.json"]
    expected |= dict.fromkeys([*frozen, "iterations.jsonl"], Tier.FROZEN)
    assert tiers(settings(files), *expected) == list(expected.values())
    assert "scripts/known.json" in remarks(files) and "cases/fixtures/" in remarks(files)


def test_a_file_map_in_bullets():
    listed = "## Files\n**Editable:**\n- `lib/{a,b}.js` — the work\n\n**Read-only:** `lib/c.js`"
    found = settings(goal(listed))
    assert tiers(found, "lib/b.js", "lib/c.js") == [Tier.EDITABLE, Tier.FROZEN]


def test_a_file_map_without_permissions_freezes_what_judges():
    rows = "| `a.ts` | Routes |\n| `load.js` | Load scenario |\n| `b.json` | Never overwrite |"
    found = settings(goal(f"## File Map\n| File | Role |\n|-|-|\n{rows}"))
    assert found["files"]["editable"] == ["a.ts"]


def test_split_mode_is_recorded_and_waits_for_references():
    result = draft({"GOAL.md": GOAL.replace("**Open**", "**Split**")})
    assert tomllib.loads(result.text)["mode"] == "locked"
    assert 'mode = "split"' in result.text and "# [[instrument.references]]" in result.text
    assert any("split mode" in remark for remark in result.remarks)
    Path("references/known_bad").mkdir(parents=True)
    followed = re.sub(r"(?m)^# (?=\[\[|overlay|expect)", "", result.text).replace(
        '"locked"', '"split"'
    )
    assert read_goal_file(Path("fitness.toml"), followed).goal().mode == "split"


@pytest.mark.parametrize(
    ("section", "operating"),
    [
        ("## Loop Operating Mode\n**Default: Continuous** — until stopped.", "continuous"),
        ("## Operating mode: supervised", "supervised"),
        ("## Mode\nWe run in continuous mode overnight.", "continuous"),
        ("## Operating Mode\n- [ ] **Continuous**\n- [ ] **Supervised**", "converge"),
    ],
)
def test_modes_in_prose(section, operating):
    assert settings(goal(section))["operating"] == operating
    assert ("no single operating mode" in remarks(goal(section))) == (operating == "converge")


@pytest.mark.parametrize(
    ("said", "metric", "target"),
    [
        ("Lower is better. Target: **0**.\n\nBaseline: **40**", {"worst": 40, "best": 0}, 100),
        ("Baseline: 200\n## Stop\n- `score <= 50`", {"worst": 200, "best": 0}, 75),
        ("It counts warnings (lower-is-better).", {"direction": "minimize"}, None),
        ("Fix the lowest part. On a red gate, score = 0.", {"direction": "maximize"}, None),
        ("For size, lower is better.\n## Stop\n- score ≥ 92", {"worst": 0, "best": 100}, 92),
        ("## Stop\n- All 10 criteria pass", {"worst": 0, "best": 10}, 100),
        ("## Stop\n- score >= 0.9", {"worst": 0, "best": 1}, 90),
        ("## Stop\n- score >= 8,000", {"worst": 0, "best": 8000}, 100),
    ],
)
def test_direction_range_and_target(said, metric, target):
    found = settings(goal(said))
    assert (found["metrics"], found.get("target")) == ({"score": metric}, target)


@pytest.mark.parametrize(
    ("block", "command"),
    [
        ("$ node s.mjs\nScore: 4 / 10", "node s.mjs"),
        ("cd web\nnpm run build\nnode s.mjs > out.json", "cd web && npm run build && node s.mjs"),
        ("grep -c '#todo' a.txt # count", "grep -c '#todo' a.txt"),
        ("python s.py \\\n--fast\npython other.py --json", "python s.py  --fast"),
    ],
)
def test_commands(block, command):
    assert settings(goal(command=block))["measure"]["command"] == command


def test_the_total_is_named_as_the_scorer_prints_it():
    script = 'print(json.dumps({"total": total, "parts": {"a": {"score": 1, "max": 2}}}))'
    assert list(settings(goal() | {"score.py": script})["metrics"]) == ["total"]


def test_components_that_the_scorer_does_not_print_are_no_metrics():
    found = settings({"GOAL.md": GOAL, "scripts/score.sh": "echo 47"})
    assert found["metrics"] == {"score": {"worst": 0, "best": 120}}


def test_guards_become_the_floor_unless_they_cannot_fail():
    files = goal("**Guard (must pass):**\n```bash\nmake test\ngrep -r x . | wc -l\n```")
    assert list(settings(files)["floor"].values()) == ["make test"]
    assert "can never fail" in remarks(files)


def test_a_hard_coded_seed_is_pointed_out():
    assert "score.py:2" in remarks(goal() | {"score.py": "import random\nrandom.seed(42)\n"})
    assert "seed" not in remarks({"score.py": "random.seed(os.getenv('FITNESS_SEED') or 42)"})


PROGRAM = """# Research
- `prepare.py` — data and evaluation. Do not modify. Run `uv run prepare.py` once.
- `model.py` — the file you modify.

Launch with `uv run model.py > run.log 2>&1`, then `grep "^val_x:" run.log`.
Your aim: get the lowest val_x. If a run exceeds 10 minutes, kill it.
"""


def test_an_autoresearch_project():
    files = {"program.md": PROGRAM, "model.py": "torch.manual_seed(1)", "prepare.py": ""}
    found = settings(files | {"results.tsv": ""})
    assert found["measure"] == {"command": "uv run model.py", "timeout": "10m"}
    assert found["metrics"] == {"val_x": {"direction": "minimize"}}
    assert tiers(found, "model.py", "prepare.py") == [Tier.EDITABLE, Tier.FROZEN]
    for said in ("model.py:1", "self-reported", "fitness import results.tsv"):
        assert said in remarks(files)


def test_a_pi_autoresearch_project():
    config = json.dumps({"type": "config", "metricName": "p95 µs", "bestDirection": "lower"})
    files = dict.fromkeys(["autoresearch.sh", "autoresearch.checks.sh", "lib/a.rb"], "")
    found = settings(files | {"autoresearch.jsonl": config})
    assert found["metrics"] == {"p95 µs": {"direction": "minimize"}}
    assert found["floor"] == {"checks": "bash autoresearch.checks.sh"}
    assert found["files"]["editable"] == ["lib/"]


NOTES = "Never run `make test`.\n```sh\nruff check --fix .\nuv run pytest -x  # all\nmypy src\n```"
SCRIPTS = json.dumps({"scripts": {"test": "jest", "lint": "eslint .", "dev": "vite"}})
WORKFLOW = (
    "jobs:\n  ci:\n    steps:\n      - run: pip install tox\n      - run: |\n          tox -e py\n"
)


@pytest.mark.parametrize(
    ("files", "checks"),
    [
        ({"CLAUDE.md": NOTES, "go.mod": ""}, {"tests": "uv run pytest -x", "types": "mypy src"}),
        ({"AGENTS.md": "Check with `./run_tests.sh --all`."}, {"tests": "./run_tests.sh --all"}),
        ({"tests/test_a.py": "", "uv.lock": ""}, {"tests": "uv run python -m pytest -q"}),
        (
            {"package.json": SCRIPTS, "yarn.lock": ""},
            {"tests": "yarn test", "lint": "yarn run lint"},
        ),
        ({"Makefile": "X := 1\ncheck: test\ntest:\n\t./t\n"}, {"tests": "make test"}),
        ({".github/workflows/ci.yml": WORKFLOW}, {"tests": "tox -e py"}),
        ({"Cargo.toml": ""}, {"tests": "cargo test"}),
        ({"go.mod": "", "GOAL.md": "# Be good"}, {"tests": "go test ./..."}),
    ],
)
def test_the_projects_own_checks(files, checks):
    assert settings(files)["checks"] == checks


def test_without_a_file_map_sources_are_editable_and_tests_frozen():
    editable = ["app.py", "pkg/core.py"]
    frozen = ["test_app.py", "conftest.py", "pkg/tests/helpers.py", "pkg/test_core.py", "setup.py"]
    found = settings(dict.fromkeys(editable + frozen, ""))
    assert tiers(found, *editable, *frozen) == [Tier.EDITABLE] * 2 + [Tier.FROZEN] * 5


@pytest.mark.parametrize(
    "files",
    [
        {"a.py": ""},
        {"package.json": '{"scripts": {"test": "echo \\"Error: no test specified\\" && exit 1"}}'},
        {"package.json": "[", "program.md": "A conference programme"},
        goal(command="[command]"),
    ],
)
def test_no_signal(files):
    result = draft(files)
    assert (result.has_signal, result.text) == (False, "")


def test_nothing_is_run_or_written():
    draft(goal(command="touch ran"))
    assert [path.name for path in Path().iterdir()] == ["GOAL.md"]


def test_an_oversized_goal_md_is_refused():
    with pytest.raises(ConfigError, match="limit"):
        draft({"GOAL.md": "x" * 1_000_001})


PIECES = [
    *"\n\n|`*#[]!\\/\"'-0 \t\x1b\x7f{}ſİ",
    "```",
    "\n## ",
    "\n- ",
    "999999999999",
    "Yes",
    "No",
]


@given(
    st.lists(
        st.tuples(
            st.floats(0, 1), st.integers(0, 30), st.lists(st.sampled_from(PIECES), max_size=4)
        ),
        max_size=12,
    )
)
def test_any_damaged_goal_md_gives_a_valid_goal_file(edits):
    text = GOAL
    for where, removed, inserted in edits:
        at = int(where * len(text))
        text = text[:at] + "".join(inserted) + text[at + removed :]
    result = draft({"GOAL.md": text})
    if result.has_signal:
        read_goal_file(Path("fitness.toml"), result.text).authority.tier("a.py", is_file=True)
    else:
        assert result.remarks


@pytest.mark.parametrize(
    ("line", "metric", "direction"),
    [
        ('print(f"RMSE = {error:.4f}")', "RMSE", "minimize"),
        ('print("accuracy:", hits / n)', "accuracy", "maximize"),
        ('print(f"rows: {n}, val_loss: {loss}")', "val_loss", "minimize"),
        ('print(json.dumps({"n": n, "latency_ms": ms}))', "latency_ms", "minimize"),
    ],
)
def test_an_evaluation_script_is_a_signal_and_is_not_editable(line, metric, direction):
    found = settings({"evaluate.py": f'print("loading: data")\n{line}', "model.py": ""})
    assert found["measure"]["command"].endswith(" evaluate.py")
    assert found["metrics"] == {metric: {"direction": direction}}
    assert found["files"]["editable"] == ["model.py"]


def test_a_script_that_names_no_known_metric_is_no_signal():
    assert not draft({"evaluate.py": 'print("widgets:", 3)'}).has_signal
