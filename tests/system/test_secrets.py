import pytest

from fitness.system.secrets import mask_secrets


@pytest.mark.parametrize(
    ("name", "value", "text", "masked"),
    [
        ("OPENAI_API_KEY", "sk-made-up-123456", "key=xsk-made-up-123456.", "key=x***."),
        ("PGPASSWORD", "hunter2", "login hunter2 failed", "login *** failed"),
        ("hf_token", "hf_madeupmadeup", "hf_madeupmadeup", "***"),
        ("DB_PASSWORD", 'p@ss"word', 'p%40ss%22word p@ss\\"word', "*** ***"),
        ("DB_PASSWORD", "83749261", "pin 83749261, loss 0.83749261", "pin ***, loss 0.83749261"),
        ("SIGNING_KEY", "a8f3k2j9", "a8f3k2j9", "***"),
        ("MLFLOW_TRACKING_URI", "https://me:s3%21cret@host", "s3!cret", "***"),
        ("OTHER", "", "at postgresql://me:p@ss@db:5432/x", "at postgresql://me:***@db:5432/x"),
    ],
)
def test_secrets_are_masked(monkeypatch, name, value, text, masked):
    assert "***" not in text
    monkeypatch.setenv(name, value)
    assert mask_secrets(text) == masked


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("API_KEY", "1"),
        ("API_KEY", "0.95"),
        ("API_TOKEN", "4096"),
        ("MAX_TOKENS", "128000000"),
        ("MAX_TOKENS", "134217728"),
        ("SORT_KEY", "accuracy"),
        ("USE_TOKEN", "true"),
        ("TOKENIZER", "accuracy"),
        ("DB_PASSWORD", "accu"),
        ("TOKEN_FILE", "accuracy"),
    ],
)
def test_metrics_are_left_alone(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    text = "accuracy: 0.95 n=4096 k=1 true 128000000 134217728 http://host:80/a@b"
    assert mask_secrets(text) == text
