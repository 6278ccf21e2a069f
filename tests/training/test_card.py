import pytest
from markdown_it import MarkdownIt

from raydent.training import card, folder
from raydent.training.dataset import Shard, Split


def rendered_notes(tmp_path, notes):
    """The tokens that a Markdown viewer finds between the card's title and its warning."""
    job = {"network": "any", "preset": "compact", "notes": notes}
    description = folder.Description(job=job, calibration={}, metrics={"error": 1}, patients=[])
    shards = [Shard("path", "teeth", "case", 1, 1, "digest")]
    history = [{"epoch": 1, "loss": 1, "error": 1}]
    card.write(str(tmp_path), description, Split(shards, shards), history, objective="error")
    text = (tmp_path / folder.CARD).read_text().partition("\n")[2].partition("This model is not")[0]
    blocks = MarkdownIt().enable(["table", "strikethrough"]).parse(text)
    assert [block.type for block in blocks] == ["paragraph_open", "inline", "paragraph_close"]
    assert {token.type for token in blocks[1].children} <= {"text", "softbreak"}
    return "".join(token.content or "\n" for token in blocks[1].children)


@pytest.mark.parametrize(
    "notes",
    [
        "<script>alert(1)</script> &amp; ![x](http://example.invalid/x.png) **bold** ~~gone~~ \\* `code`",
        "# Heading\n```\nTitle\n===\n- item\n+ item\n1. item\n2) item\n> quote\na | b\n--- | ---",
    ],
)
def test_markup_in_notes_stays_text(tmp_path, notes):
    assert rendered_notes(tmp_path, notes) == notes


def test_escape_codes_in_notes_are_spelled_out(tmp_path):
    assert rendered_notes(tmp_path, "a\x1b[2J\x9b\rb") == r"a\x1b[2J\x9b\rb"
