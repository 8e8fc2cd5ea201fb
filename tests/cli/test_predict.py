from pathlib import Path

from glyphs import SHORT, draw_glyph


def test_predict_refuses_bad_input_and_overwrites_only_predictions(cli):
    run = cli.train("learner=task_input", *SHORT)
    draw_glyph(0, 0).save("a.png")
    Path("b.png").write_text("not a picture")
    Path("thesis.csv").write_text("chapter,words")

    def get_error_message(*overrides):
        return cli.refuse(f"run={run.path}", *overrides, command="predict")

    assert "inputs= is required" in get_error_message()
    assert "missing does not exist" in get_error_message("inputs=missing")
    assert "choose one with task=0" in get_error_message("inputs=a.png")
    assert "b.png is damaged" in get_error_message("inputs=b.png", "task=1")
    assert "thesis.csv exists" in get_error_message("inputs=a.png", "task=1", "output=thesis.csv")
    assert not Path("predictions.csv").exists()
    for _ in range(2):
        assert len(cli.predictions(run, "a.png", "task=1")) == 1
