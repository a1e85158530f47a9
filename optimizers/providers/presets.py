"""How to start Claude Code, Codex and Gemini CLI for one unattended trial."""

import json
import os
import tempfile
import tomllib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fitness.core.protocols import Completed
from fitness.optimizers.providers.cli_home import CliHome
from fitness.optimizers.providers.prices import why_unpriced
from fitness.optimizers.providers.transcripts import (
    Transcript,
    read_claude,
    read_codex,
    read_gemini,
)

# Enough to ride out a hiccup in mid-edit. Longer waits are the loop's, where they are shown.
_RETRIES = 2


@dataclass(frozen=True)
class Occasion:
    """What one start of a CLI depends on."""

    confined: bool
    """Inside our sandbox a CLI may run any command. Outside it, its own guard stays on."""
    cost_left: float | None
    home: Path
    """The private copy of its configuration."""


@dataclass(frozen=True)
class Preset:
    title: str
    package: str
    login_remedy: str
    home: CliHome
    prepare: Callable[[Occasion], tuple[list[str], dict[str, str]]]
    """Gives the arguments, and the variables to add to the environment."""
    read: Callable[[Completed, str | None], Transcript]
    why_cost_unknown: Callable[[str | None], str]
    default_model: Callable[[], str | None] = lambda: None


def _prepare_claude(occasion: Occasion) -> tuple[list[str], dict[str, str]]:
    # Only the stream says when a plan's limit lifts, and what a run that timed out had spent.
    arguments = ["-p", "--output-format", "stream-json", "--verbose", "--no-session-persistence"]
    arguments += ["--permission-mode", "bypassPermissions" if occasion.confined else "acceptEdits"]
    if occasion.cost_left is not None:
        arguments += ["--max-budget-usd", f"{max(occasion.cost_left, 0.0001):.4f}"]
    env = {
        "CLAUDE_CODE_MAX_RETRIES": os.environ.get("CLAUDE_CODE_MAX_RETRIES", str(_RETRIES)),
        "CLAUDE_CODE_TMPDIR": str(occasion.home),
        # The macOS keychain entry is named after the user's own folder, not after our copy.
        **_keychain_of_claude(),
    }
    # Root may bypass permissions only on this word that a sandbox is in force.
    return arguments, env | ({"IS_SANDBOX": "1"} if occasion.confined else {})


def _keychain_of_claude() -> dict[str, str]:
    if os.uname().sysname != "Darwin":
        return {}
    return {"CLAUDE_SECURESTORAGE_CONFIG_DIR": os.environ.get("CLAUDE_CONFIG_DIR", "")}


def _prepare_codex(occasion: Occasion) -> tuple[list[str], dict[str, str]]:
    # Its own sandbox cannot start inside ours, and it would then exit with 0, having done nothing.
    sandbox = "danger-full-access" if occasion.confined else "workspace-write"
    # It will not set up its helpers, such as apply_patch, in a home that lies under TMPDIR.
    env = {"TMPDIR": tempfile.mkdtemp(dir=occasion.home.parent)}
    return ["exec", "--json", "--ephemeral", "--skip-git-repo-check", "-s", sandbox], env


def _configured_codex_model() -> str | None:
    with suppress(OSError, ValueError):
        settings = tomllib.loads((_CODEX_HOME.real / "config.toml").read_text(encoding="utf-8"))
        return str(settings["model"]) if "model" in settings else None
    return None


def _why_codex_cost_unknown(model: str | None) -> str:
    return why_unpriced(model) if model else "Codex does not say which model it used (set model)"


def _prepare_gemini(occasion: Occasion) -> tuple[list[str], dict[str, str]]:
    # Only its settings can shorten its retries. A file that is not plain JSON stays as it is.
    path = occasion.home / ".gemini/settings.json"
    with suppress(ValueError, AttributeError):
        settings = json.loads(path.read_bytes()) if path.exists() else {}
        settings.setdefault("general", {}).setdefault("maxAttempts", 1 + _RETRIES)
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(settings))
    approval = "yolo" if occasion.confined else "auto_edit"
    env = {"GEMINI_SANDBOX": "false"} if occasion.confined else {}
    return ["--skip-trust", "--approval-mode", approval, "-o", "json"], env


_CODEX_HOME = CliHome(
    "CODEX_HOME",
    ".codex",
    logins=("auth.json",),
    settings=(
        "config.toml",
        "*.config.toml",
        ".env",
        "AGENTS*.md",
        "hooks.json",
        "rules",
        "skills",
    ),
    conversations=(
        "sessions",
        "archived_sessions",
        "history.jsonl",
        "memories",
        "log",
        "*.sqlite*",
    ),
)

PRESETS = {
    "claude": Preset(
        "Claude Code",
        "@anthropic-ai/claude-code",
        "Run `claude auth login`, or set ANTHROPIC_API_KEY or CLAUDE_CODE_OAUTH_TOKEN.",
        CliHome(
            "CLAUDE_CONFIG_DIR",
            ".claude",
            logins=(".credentials.json",),
            settings=("settings.json", "CLAUDE.md", "agents", "commands", "rules", "skills"),
            conversations=("projects", "file-history", "history.jsonl", "paste-cache", "plans"),
            beside=".claude.json",
        ),
        _prepare_claude,
        read_claude,
        why_cost_unknown=lambda model: "",
    ),
    "codex": Preset(
        "Codex",
        "@openai/codex",
        "Run `codex login`, or set CODEX_API_KEY.",
        _CODEX_HOME,
        _prepare_codex,
        read_codex,
        _why_codex_cost_unknown,
        _configured_codex_model,
    ),
    "gemini": Preset(
        "Gemini CLI",
        "@google/gemini-cli",
        "Run `gemini` and sign in, or set GEMINI_API_KEY.",
        CliHome(
            "GEMINI_CLI_HOME",
            "",
            logins=(".gemini/oauth_creds.json", ".gemini/gemini-credentials.json"),
            settings=(
                *(".env", ".gemini/.env", ".gemini/settings.json", ".gemini/google_accounts.json"),
                *(".gemini/GEMINI.md", ".gemini/agents", ".gemini/policies", ".gemini/skills"),
            ),
            conversations=(".gemini/tmp", ".gemini/history"),
        ),
        _prepare_gemini,
        read_gemini,
        # It names the models that it used, so an alias such as "auto" needs no price of its own.
        lambda model: why_unpriced(model if model and model.startswith("gemini") else None),
    ),
}
