import pytest

from raydent.pipelines import progress
from raydent.search.ledger import Ledger

NOTE = "[/b] \x1b]0;x\x07"
AS_TEXT = r"[/b] \x1b]0;x\x07"


@pytest.mark.parametrize("is_terminal", ["0", "1"])
def test_a_note_is_shown_as_text(is_terminal, monkeypatch, capsys):
    for name, value in {"TTY_COMPATIBLE": is_terminal, "TERM": "xterm", "COLUMNS": "120"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(progress, "_LINE_EVERY_S", -1)
    with progress.progress("Working", 2) as show:
        show(1, NOTE)
    assert AS_TEXT in capsys.readouterr().err


def test_a_log_gets_one_plain_line_for_each_trial_that_ends(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "0")
    ledger = Ledger(str(tmp_path))
    with progress.trial_table(ledger) as show:
        trial = ledger.add({"epochs": 3}, seed=0)
        show()
        trial.status = "failed"
        trial.message = NOTE
        show()
        show()
    assert capsys.readouterr().err.strip() == f"Trial 0 (epochs=3, seed 0) failed at epoch :  {AS_TEXT}"
