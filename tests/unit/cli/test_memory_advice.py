"""An out-of-memory error names settings of the command that failed."""

import pytest

from speechbrain_ser.errors import add_memory_advice, describe_error


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (["transcribe", "table.csv", "--output=out.csv"], "--beams"),
        (["analyze", "model", "call.wav", "--output_folder=out"], "--jobs"),
        (["predict", "model", "clip.wav", "--output=out.csv"], "--device cpu"),
        (["serve", "model"], "--max_streams"),
        (["compare", "run"], "more memory"),
        (["train", "recipe.yaml"], "smaller encoder"),  # outside the training loop, batch_size has no effect
    ],
)
def test_advice_depends_on_command(command, expected, monkeypatch, run_cli_expecting_error):
    def raise_memory_error(_):
        raise MemoryError

    monkeypatch.setattr(f"speechbrain_ser.cli.{command[0]}.run_command", raise_memory_error)
    message = run_cli_expecting_error(*command)
    assert expected in message
    assert "batch_size" not in message


def test_advice_of_block_has_priority():
    with pytest.raises(RuntimeError) as error_info, add_memory_advice("Lower batch_size."):
        raise RuntimeError("CUDA out of memory")
    assert describe_error(error_info.value, "train") == "out of memory. Lower batch_size."
