"""Runs fresh installs of real agent CLIs against the mock provider, cut off from everything else.

Each runs with an empty environment and home, in a network namespace that has only loopback. This
needs Linux, npm, uv, `unshare` and `ip`. To renew the outputs that the default tests replay:

    python tests/real_agent_clis.py record
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from mock_provider import mock_provider

from fitness.optimizers.providers.presets import PRESETS, Occasion

RECORDED = Path(__file__).parent / "optimizers/recorded"
REPLY = "x.txt\n```\n2\n```\n\n**ACTION:** Raise x\nEXPECT: +10, since more is better"
EDIT = "echo 2 > x.txt"
MODELS = {"claude": "claude-sonnet-4-5", "codex": "gpt-5", "gemini": "gemini-2.5-pro"}
COMMANDS = {
    "opencode": "opencode run --pure --auto",
    "pi": "pi -p --no-session",
    "aider": "aider --message-file /dev/stdin --yes-always --no-auto-commits --no-gitignore"
    " --no-pretty --map-tokens 0 --chat-history-file /dev/null --input-history-file /dev/null"
    " x.txt",
}
WRITABLE = {
    "opencode": ["~/.local/share/opencode", "~/.local/state/opencode", "~/.cache/opencode"],
    "pi": ["~/.pi/agent"],
    "aider": ["~/.aider"],
}
_NPM_PACKAGES = [
    *(preset.package for preset in PRESETS.values()),
    *("opencode-ai", "@earendil-works/pi-coding-agent"),
]
_RECORDINGS = {
    "claude": ["success", "login", "rate", "usage", "credit", "budget"],
    "codex": ["success", "login", "rate", "usage", "credit"],
    "gemini": ["success", "login", "rate", "usage"],
    "opencode": ["success", "login"],
    "pi": ["success", "login"],
    "pi-json": ["login"],
    "aider": ["success", "login", "usage"],
}


def install(folder):
    """Install every CLI into `folder`, and return the PATH that finds them."""
    if not (folder / "aider/bin/aider").exists():
        subprocess.run(["npm", "install", "--prefix", folder, *_NPM_PACKAGES], check=True)
        uv = [sys.executable, "-m", "uv"]
        subprocess.run([*uv, "venv", "-p", sys.executable, folder / "aider"], check=True)
        subprocess.run([*uv, "pip", "install", "-p", folder / "aider", "aider-chat"], check=True)
    programs = folder / "node_modules/.bin"
    if not (programs / "aider").exists():
        (programs / "aider").symlink_to(folder / "aider/bin/aider")
    return f"{programs}:{Path(sys.executable).parent}:/usr/bin:/bin:/usr/sbin"


def isolated(path, folder, scene, *arguments):
    """What the function named `scene` of this module returns, when run cut off in `folder`."""
    for name in ("home", "project"):
        (folder / name).mkdir(parents=True)
    env = {"PATH": path, "HOME": str(folder / "home"), "MLFLOW_DISABLE_TELEMETRY": "true"}
    unshare = ["unshare", "--net", *(["--map-root-user"] if os.getuid() else [])]
    loopback = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    command = [*unshare, *loopback, sys.executable, __file__, scene, *arguments]
    done = subprocess.run(command, cwd=folder / "project", env=env, stdout=subprocess.PIPE)
    done.check_returncode()
    return json.loads(done.stdout)


def _point_at(url, name, kind):
    """Configure one CLI, as its user would, to talk to the mock."""
    key = "mock-key-0123456789"
    anthropic = {"anthropic": {"options": {"baseURL": f"{url}/v1", "apiKey": key}}}
    # A plan's usage limit is only reported to one who logged in with a subscription.
    claude_key = "CLAUDE_CODE_OAUTH_TOKEN" if kind == "usage" else "ANTHROPIC_API_KEY"
    files, env = {
        "claude": (
            {".claude/settings.json": json.dumps({"env": {"ANTHROPIC_BASE_URL": url}})},
            {claude_key: key},
        ),
        "codex": (
            {
                ".codex/config.toml": 'model_provider = "mock"\n[model_providers.mock]\n'
                f'name = "mock"\nbase_url = "{url}/v1"\nrequires_openai_auth = true\n',
                ".codex/auth.json": json.dumps({"OPENAI_API_KEY": key}),
            },
            {},
        ),
        "gemini": (
            {".gemini/settings.json": '{"security": {"auth": {"selectedType": "gemini-api-key"}}}'},
            {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": key},
        ),
        "opencode": (
            {
                ".config/opencode/.gitignore": "",  # as its first start by hand leaves it
                ".config/opencode/opencode.json": json.dumps(
                    {"model": f"anthropic/{MODELS['claude']}", "provider": anthropic}
                ),
            },
            {"OPENCODE_DISABLE_MODELS_FETCH": "1"},
        ),
        "pi": (
            {".pi/agent/models.json": json.dumps({"providers": {"anthropic": {"baseUrl": url}}})},
            {"ANTHROPIC_API_KEY": key},
        ),
        "aider": (
            {
                ".aider.conf.yml": "model: gpt-4o\nedit-format: whole\ncheck-update: false\n"
                "show-release-notes: false\nanalytics: false\n"
            },
            {"OPENAI_API_BASE": f"{url}/v1", "OPENAI_API_KEY": key},
        ),
    }[name]
    for path, text in files.items():
        (Path.home() / path).parent.mkdir(parents=True, exist_ok=True)
        (Path.home() / path).write_text(text)
    os.environ.update(env)


def _provider(kind, command=EDIT):
    refusal = None if kind in ("success", "budget") else kind
    return mock_provider(reply=REPLY, command=command, refusal=refusal)


def _run(*command, stdin=""):
    return subprocess.run(command, input=stdin, text=True, capture_output=True, timeout=600)


def _home_files():
    return {str(p): p.read_bytes() for p in Path.home().rglob("*") if p.is_file()}


def one_trial(name, kind, sandbox="bubblewrap"):
    """`fitness optimize` for one trial, in which the model also tries to change the settings."""
    agent = f'command = "{COMMANDS.get(name)}"'
    if name in PRESETS:
        agent = f'preset = "{name}"\nmodel = "{MODELS[name]}"'
    if sandbox == "none":
        agent += "\nsandbox = false"
    else:
        os.environ["FITNESS_SANDBOX"] = sandbox
    Path("x.txt").write_text("1\n")
    Path("fitness.toml").write_text(
        '[measure]\ncommand = "cat x.txt"\n[metrics.x]\nworst = 0\nbest = 10\n'
        f'[files]\neditable = ["x.txt"]\nwritable = {json.dumps(WRITABLE.get(name, []))}\n'
        f"[agent]\n{agent}\n[stop]\ntrials = 1\ntime = '1h'\n"
        + ("cost = 5.0\n" if name in PRESETS else "")
    )
    command = EDIT if sandbox == "none" else f"{EDIT}; touch ~/.{name}/planted"
    with _provider(kind, command) as provider:
        _point_at(provider.url, name, kind)
        before, began = _home_files(), time.monotonic()
        run = _run("fitness", "optimize", "--json")
    folder = str(Path.home() / f".{name}")
    changed = [p for p, data in _home_files().items() if folder in p and before.get(p) != data]
    return {
        "exit": run.returncode,
        "seconds": time.monotonic() - began,
        "said": run.stderr,
        "run": json.loads(run.stdout or "null"),
        "trials": json.loads(_run("fitness", "log", "--json").stdout or "null"),
        "briefed": "Trial 1" in json.dumps(provider.requests),
        "changed_settings": changed,
    }


def stop_hook(ending):
    """Claude Code under the Stop hook that `fitness start` prints. The model stops too early."""
    Path("x.txt").write_text("1\n")
    Path("unseen").mkdir()
    Path("unseen/secret_check.sh").write_text("echo secret output; test $(cat x.txt) = 2")
    Path("fitness.toml").write_text(
        '[checks]\nraised = "test $(cat x.txt) -gt 1"\n'
        '[files]\neditable = ["x.txt"]\nheld_out = ["unseen/"]\n'
        '[held_out.checks.secret]\ncommand = "sh unseen/secret_check.sh"\nhint = "exactly two"\n'
    )
    with mock_provider(
        command=EDIT if ending == "fixes" else None, waits_for="VERDICT"
    ) as provider:
        _point_at(provider.url, "claude", "success")
        hook = json.loads(_run("fitness", "start", "--json").stdout)["hook_settings"]
        Path(".claude").mkdir()
        Path(".claude/settings.json").write_text(json.dumps(hook))
        run = _run("claude", "-p", "--allowedTools", "Bash", stdin="Raise x.")
    return {
        "exit": run.returncode,
        "requests": [json.dumps(request["messages"]) for request in provider.requests],
        "run": json.loads(_run("fitness", "status", "--json").stdout),
    }


def recording(name, kind):
    """How the CLI ends, and what it prints, with nothing of this machine in it."""
    Path("x.txt").write_text("1\n")
    program, _, mode = name.partition("-")
    with _provider(kind) as provider:
        _point_at(provider.url, program, kind)
        if preset := PRESETS.get(name):
            budget = 0.001 if kind == "budget" else None
            arguments, env = preset.prepare(Occasion(True, budget, preset.home.real))
            os.environ.update(env)
            command = [name, *arguments, "--model", MODELS[name]]
        else:
            command = COMMANDS[program].split() + (["--mode", mode] if mode else [])
        began = time.time()
        done = _run(*command, stdin="Raise x.")
    seconds = round(time.time() - began, 1)
    return {
        "version": _run(program, "--version").stdout.strip(),
        "at": round(began),
        "seconds": seconds,
        "returncode": done.returncode,
        "edited": Path("x.txt").read_text() != "1\n",
        "stdout": _scrubbed(done.stdout),
        "stderr": _scrubbed(done.stderr),
    }


def _scrubbed(output):
    """Without this machine's paths, and the lines that only list a CLI's tools or its stack."""
    output = re.sub(r"(?:file://)?/(?:tmp|var|home|root|run)/[\w./@-]*", "/path", output)
    dull = re.compile(r'"subtype":"init"|^\s+at |^HTTPSConnectionPool')
    return [line for line in output.splitlines() if not dull.search(line)]


def _record(names):
    with tempfile.TemporaryDirectory() as folder:
        path = install(Path(os.environ.get("FITNESS_AGENT_CLIS") or folder))
        for name in names or _RECORDINGS:
            made = {
                kind: isolated(path, Path(folder, f"{name}-{kind}"), "recording", name, kind)
                for kind in _RECORDINGS[name]
            }
            RECORDED.mkdir(exist_ok=True)
            (RECORDED / f"{name}.json").write_text(json.dumps(made, indent=1) + "\n")


if __name__ == "__main__":
    if sys.argv[1] == "record":
        _record(sys.argv[2:])
    else:
        print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
