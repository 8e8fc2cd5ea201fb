"""Corrections of a trained run, and the labels that it suspects."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from parcels import train_table, write_csv
from tickets import NGRAMS, make_tickets, train_text

import caml
from caml.data.examples import compute_content_digest
from caml.errors import InputError, OverlapWarning
from caml.learners import Ridge

WHOLE = *NGRAMS, "dataset.test_fraction=0"
QUERIES = make_tickets(20, seed=9).body.tolist()


def make_distinct_tickets():
    return make_tickets().drop_duplicates("body", ignore_index=True)


def assert_same_outputs(run, expected):
    assert sorted(run.classes) == sorted(expected.classes)
    outputs = [
        r.learner.compute_outputs(r.transform_inputs(QUERIES))[:, np.argsort(r.classes)]
        for r in (run, expected)
    ]
    np.testing.assert_allclose(*outputs, atol=2e-3)


def apply_random_edit(run, tickets, rng):
    """Return the corrected tickets."""
    first, second = rng.choice(tickets.y.unique(), 2).tolist()
    chosen, other = tickets.sample(8, random_state=rng), f"class {rng.integers(1000)}"
    match rng.integers(5):
        case 0 | 1 as kind if kind or tickets.y.nunique() > 2:
            name = other if kind else second
            run.rename_classes({first: name})
            return tickets.assign(y=tickets.y.replace(first, name))
        case 2 if tickets.y.nunique() > 2:
            run.delete_classes(first)
            return tickets[tickets.y != first]
        case 3:
            assert run.delete_examples(chosen.body.tolist()) == 8
            return tickets.drop(chosen.index)
    labels = rng.choice([first, other], 8)
    assert run.relabel_examples(chosen, labels) == sum(chosen.y != labels)
    return pd.concat([tickets.drop(chosen.index), chosen.assign(y=labels)])


@pytest.mark.parametrize("seed", range(4))
def test_any_edits_equal_training_on_the_corrected_data(seed):
    tickets, rng = make_distinct_tickets(), np.random.default_rng(seed)
    run = train_text(tickets[:60], *WHOLE).trained
    run.observe(tickets[60:], tickets.y[60:])
    for step in range(5):
        tickets = apply_random_edit(run, tickets, rng)
        run.save(f"step{step}")
        run = caml.load_run(f"step{step}")
    expected = train_text(tickets, *WHOLE).trained
    assert_same_outputs(run, expected)
    assert sorted(run.example_log.get_state()["keys"]) == sorted(
        expected.example_log.get_state()["keys"]
    )


def list_traces(run, texts, directory):
    """The texts whose features or digest are in a file of the run in `directory`."""
    content = b""
    for path in Path(directory).rglob("*.ckpt"):
        with zipfile.ZipFile(path) as archive:
            content += b"".join(map(archive.read, archive.namelist()))
    return [
        text
        for text, row in zip(texts, run.transform_inputs(texts), strict=True)
        if row.tobytes() in content
        or row.astype(np.float16).tobytes() in content
        or compute_content_digest(text).hex().encode() in content
    ]


@pytest.mark.parametrize("learner", ["ridge", "class_means", "er", "caml"])
def test_no_deleted_example_is_left_in_the_runs_files(learner):
    tickets = make_distinct_tickets()
    tickets["body"] += [f" ticket{index}" for index in tickets.index]
    data = "dataset=text", f"dataset.path={write_csv(tickets)}", "dataset.label=y"
    run = caml.run(*data, *NGRAMS, f"learner={learner}", folder="old").trained
    deleted = tickets.sample(15, random_state=len(learner))
    run.delete_examples(deleted)
    run.delete_classes(["refund"])
    run.save("new")
    kept = tickets.drop(deleted.index).query("y != 'refund'")
    texts = tickets.body.tolist()
    assert list_traces(run, texts, "old") == texts
    assert list_traces(run, texts, "new") == kept.body.tolist()
    assert np.mean(np.array(caml.load_run("new").predict(kept)) == kept.y) > 0.8


def test_from_run_relabels_and_a_missing_class_stays():
    tickets = make_distinct_tickets()
    train_text(tickets, *WHOLE, output_directory="first")
    corrected = tickets.assign(y=tickets.y.replace("card", "cards_and_pins"))
    corrected.loc[1, "y"] = "cards_and_pins"
    count, given = sum(corrected.y != tickets.y), write_csv(corrected.query("y != 'refund'"))
    with pytest.warns(OverlapWarning) as warnings:
        second = caml.run("from_run=first", "dataset=text", f"dataset.path={given}", WHOLE[-1])
    assert f"{count} examples" in str(warnings[0].message) and "'card'" in str(warnings[0].message)
    assert second.results["data"]["relabelled"] == count
    assert_same_outputs(second.trained, train_text(corrected, *WHOLE).trained)


def test_from_run_may_rename_every_class():
    tickets = make_distinct_tickets()
    train_text(tickets, *NGRAMS, output_directory="first")
    renamed = tickets.assign(y=tickets.y.map({"card": "a", "login": "b", "refund": "c"}))
    with pytest.warns(OverlapWarning):
        second = caml.run("from_run=first", "dataset=text", f"dataset.path={write_csv(renamed)}")
    assert sorted(second.trained.classes) == ["a", "b", "c"]
    assert second.metrics["final_accuracy"] > 0.9


@pytest.mark.parametrize("row", [1, 5])
def test_from_run_takes_one_correction_in_either_part(row):
    tickets = make_distinct_tickets()[:15]
    train_text(tickets, *WHOLE, output_directory="first")
    tickets.loc[row, "y"] = "card"
    data = (f"dataset.path={write_csv(tickets[3:])}",)
    with pytest.warns(OverlapWarning):
        second = caml.run(
            "from_run=first",
            "dataset=text",
            *data,
            f"dataset.test_path={write_csv(tickets[:3], 't.csv')}",
        )
    assert_same_outputs(second.trained, train_text(tickets, *WHOLE).trained)


def test_another_spelling_of_a_class_is_not_learned_twice():
    tickets = make_distinct_tickets()
    train_text(tickets[:60], *WHOLE, output_directory="first")
    given = write_csv(tickets.replace({"card": "Card"}))
    with pytest.warns(OverlapWarning):
        second = caml.run("from_run=first", "dataset=text", f"dataset.path={given}", WHOLE[-1])
    assert second.trained.learner.example_count == len(tickets)


def test_a_relabelled_held_out_example_can_still_be_deleted():
    tickets = make_distinct_tickets()
    run = train_text(tickets, *NGRAMS).trained
    rows, digests = run.ledger.get_rows(), run.compute_digests(tickets)
    text = tickets.body[digests.index(rows.digests[~rows.is_learned][0])]
    assert run.relabel_examples([text], [7]) == 1 and "7" in run.classes
    run.delete_classes(7)
    assert len(run.ledger.get_rows().labels) == len(tickets) - 1


def test_the_command_writes_a_new_run_and_leaves_the_old(cli):
    tickets = make_distinct_tickets()
    train_text(tickets, *WHOLE, output_directory="old")
    before = {path: path.read_bytes() for path in Path("old").rglob("*.ckpt")}
    relabel = f"relabel={write_csv(tickets[1:2].assign(y='2.10'), 'right.csv')}"
    delete = f"delete_examples={write_csv(tickets[3:9], 'erase.csv')}"
    edits = "rename={card:2.10,login:café}", relabel, delete, "delete_classes=refund"
    printed = cli.succeed("edit", "run=old", "output=new", *edits).out
    assert (
        "relabelled 1 examples, deleted {} examples".format(4 + sum(tickets.y == "refund"))
        in printed
    )
    assert before == {path: path.read_bytes() for path in before}
    tickets.loc[1, "y"] = "card"
    corrected = (
        tickets.drop(range(3, 9)).query("y != 'refund'").replace({"card": "2.10", "login": "café"})
    )
    assert_same_outputs(caml.load_run("new"), train_text(corrected, *WHOLE).trained)
    assert "output=new exists" in cli.refuse("run=old", "output=new", *edits, command="edit")
    assert "nothing to edit" in cli.refuse("run=old", "output=other", command="edit")


def test_a_refused_edit_changes_nothing():
    tickets = make_distinct_tickets()
    run = train_text(tickets, *WHOLE, output_directory="run").trained
    for edit, message in [
        (lambda: run.delete_classes(["card", "loan"]), "no class 'loan'"),
        (lambda: run.delete_classes(run.classes), "every example"),
        (lambda: run.delete_examples(["never seen"]), "none of these 1"),
        (lambda: run.relabel_examples([tickets.body[0]] * 2, ["a", "b"]), "given twice"),
    ]:
        with pytest.raises(InputError, match=message):
            edit()
    assert_same_outputs(run, caml.load_run("run"))
    Path("run/checkpoints/samples.ckpt").unlink()
    without_ledger = caml.load_run("run")
    without_ledger.observe(["a new ticket"], ["card"])
    for other in (without_ledger, train_table(tickets.assign(body=tickets.index % 7)).trained):
        with pytest.raises(InputError, match="cannot be edited"):
            other.rename_classes({"card": "cards"})


def test_leave_one_out_scores_equal_a_naive_loop():
    rng = np.random.default_rng(0)
    inputs, labels = rng.normal(size=(30, 5)).astype("f"), np.arange(30) % 3
    learner = Ridge((5,), 3, penalty=2.0)
    learner.observe(inputs, labels)
    from sklearn.linear_model import Ridge as Reference

    expected = [
        Reference(alpha=2.0)
        .fit(np.delete(inputs, row, 0), np.eye(3)[np.delete(labels, row)])
        .predict(inputs[[row]])[0]
        for row in range(30)
    ]
    scores = learner.compute_leave_one_out_scores(inputs, labels)
    np.testing.assert_allclose(scores, expected, atol=1e-4)


def test_evaluate_lists_swapped_labels_first(cli):
    tickets, swapped = make_distinct_tickets(), [3, 40, 71]
    tickets.loc[swapped, "y"] = tickets.y.shift(1)[swapped]
    train_text(tickets, *WHOLE, "learner.penalty=30", output_directory="run")
    for _ in range(2):  # its own output is replaced
        cli.succeed("evaluate", "run=run", "inputs=train.csv")
    scores = json.loads(Path("evaluation.json").read_text())
    assert {s["input"] for s in scores["suspects"][:3]} == {f"train.csv[{r}]" for r in swapped}
    assert "accuracy" not in scores
