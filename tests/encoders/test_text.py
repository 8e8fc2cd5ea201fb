"""Text, through n-grams and through a tiny sentence encoder with random weights."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from parcels import train_table, write_csv
from tickets import CLASS_WORDS, FILLERS, NGRAMS, make_tickets, train_text

import caml
from caml.errors import DataWarning, InputError
from caml.inference.export import to_onnx


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """Its pooling takes the first token, which is not the libraries' default."""
    import transformers
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Pooling, Transformer

    directory = tmp_path_factory.mktemp("tiny")
    words = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        *FILLERS,
        *np.ravel([*CLASS_WORDS.values()]).tolist(),
    ]
    transformers.BertTokenizer(vocab={w: i for i, w in enumerate(words)}).save_pretrained(directory)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(words), num_hidden_layers=3, **sizes)
    transformers.BertModel(config).save_pretrained(directory)
    layers = [Transformer(str(directory), max_seq_length=24), Pooling(32, pooling_mode="cls")]
    SentenceTransformer(modules=layers).save(str(directory / "model"), create_model_card=False)
    return directory / "model"


@pytest.fixture(params=["ngrams", "hf"])
def encoder(request, monkeypatch):
    monkeypatch.setattr("caml.encoders.precision.has_bfloat16", lambda _: False)
    monkeypatch.setenv("CAML_CACHE_DIR", str(Path("cache").absolute()))
    if request.param == "ngrams":
        return NGRAMS
    shutil.copytree(request.getfixturevalue("tiny_model"), "model")
    return ("encoder=hf:model",)


def test_two_runs_equal_one_and_need_neither_model_nor_cache(cli, encoder):
    tickets, new = make_tickets(), make_tickets(seed=1)
    whole = train_text(tickets, *encoder, "dataset.test_fraction=0").trained
    train_text(
        tickets[tickets.y != "refund"],
        *encoder,
        "dataset.test_fraction=0",
        output_directory="first",
    )
    for directory in ("model", "cache"):
        shutil.rmtree(directory, ignore_errors=True)
    data = "dataset=text", f"dataset.path={write_csv(tickets)}", "dataset.test_fraction=0"
    second = cli.train("from_run=first", *data)
    assert second.results["data"]["overlap"], "the first run's texts are not learned twice"
    arguments = f"run={second.path}", f"inputs={write_csv(new.assign(id=new.index), 'new.csv')}"
    cli.succeed("predict", *arguments, "keep=id")
    written = pd.read_csv("predictions.csv")
    assert written.label.tolist() == whole.predict(new) == whole.predict(new.body.tolist())
    assert written.id.tolist() == new.index.tolist()
    cli.succeed("evaluate", *arguments)
    assert json.loads(Path("evaluation.json").read_text())["accuracy"] > 0.9
    assert (
        "90 of these examples were learned"
        in cli.succeed("evaluate", arguments[0], "inputs=train.csv").err
    )


def test_features_have_the_models_own_pooling_in_any_batch(tiny_model, monkeypatch):
    from sentence_transformers import SentenceTransformer

    monkeypatch.setattr("caml.encoders.precision.has_bfloat16", lambda _: False)
    texts = make_tickets().body.tolist()
    run = train_text(make_tickets(), f"encoder=hf:{tiny_model}").trained
    expected = SentenceTransformer(str(tiny_model)).encode(texts, normalize_embeddings=True)
    features = run.transform_inputs(texts)
    np.testing.assert_allclose(features[:, -32:] / (50 / 3) ** 0.5, expected, atol=1e-5)
    np.testing.assert_allclose(run.transform_inputs(texts[7]), features[7:8], atol=1e-5)


def test_a_deletion_erases_the_features_from_the_cache(tiny_model, monkeypatch):
    monkeypatch.setenv("CAML_CACHE_DIR", str(Path("cache").absolute()))
    run = train_text(make_tickets(), f"encoder=hf:{tiny_model}").trained
    rows, (path,) = run.ledger.get_rows(), Path("cache/features").glob("*.sqlite")
    is_deleted = rows.labels == run.classes.index("card")
    assert all(row.tobytes() in path.read_bytes() for row in rows.inputs)
    run.delete_classes("card")
    assert [row.tobytes() not in path.read_bytes() for row in rows.inputs] == is_deleted.tolist()


@pytest.mark.python314
def test_export_equals_the_run(encoder):
    import onnxruntime
    from sklearn.feature_extraction.text import HashingVectorizer
    from tokenizers import Tokenizer

    run, texts = train_text(make_tickets(), *encoder).trained, make_tickets(seed=1).body.tolist()
    session = onnxruntime.InferenceSession(to_onnx(run, "test"))
    metadata = session.get_modelmeta().custom_metadata_map
    if "tokenizer" in metadata:
        batch = Tokenizer.from_str(metadata["tokenizer"]).encode_batch(texts)
        inputs = {
            "input_ids": [e.ids for e in batch],
            "attention_mask": [e.attention_mask for e in batch],
        }
    else:
        vectorizer = HashingVectorizer(**json.loads(metadata["hashing_vectorizer"]))
        inputs = {"counts": vectorizer.transform(texts).toarray().astype("f")}
    np.testing.assert_allclose(session.run(None, inputs)[0], run.probabilities(texts), atol=1e-3)


def test_overlong_text_is_truncated_and_counted(encoder):
    run, start = train_text(make_tickets(), *encoder).trained, "my card is lost " * 1300
    with pytest.warns(DataWarning, match="2 texts are longer than"):
        first, second, _ = run.transform_inputs([start + "refund", start + "password", "lost"])
    np.testing.assert_allclose(first, second, atol=1e-5)


def test_a_directory_of_files_equals_a_table_with_its_test_file(cli):
    parts = {"train": make_tickets(), "test": make_tickets(30, seed=1)}
    for part, frame in parts.items():
        for row in frame.itertuples():
            Path("data", part, row.y).mkdir(parents=True, exist_ok=True)
            Path("data", part, row.y, f"{row.Index}.txt").write_text(row.body + "\n", "utf-8-sig")
    test = parts["test"].assign(y=parts["test"].y.str.upper())
    from_table = train_text(
        parts["train"], *NGRAMS, f"dataset.test_path={write_csv(test, 't.csv')}"
    )
    from_files = train_text("data", *NGRAMS, output_directory="run")
    assert from_files.metrics == from_table.metrics and from_files.metrics["final_accuracy"] > 0.9
    cli.succeed("evaluate", "run=run", "inputs=data")
    assert json.loads(Path("evaluation.json").read_text())["examples"] == 30
    cli.succeed("predict", "run=run", "inputs=data/test/refund")
    assert set(pd.read_csv("predictions.csv").label) == {"refund"}


def test_free_text_is_recognised_among_other_columns():
    frame = make_tickets().assign(id=range(90), city=["Rome", "New York City", "Oslo"] * 30)
    assert (
        "Text: 'body'\n  Not used: 'id', 'city'"
        in train_text(frame, *NGRAMS).results["data"]["description"]
    )
    with pytest.warns(DataWarning, match="'body' holds free text.* use experiment=text"):
        train_table(frame)


def test_a_classifier_takes_strings_and_a_new_class():
    tickets, new = make_tickets(), make_tickets(seed=1)
    settings = ["experiment=text", *NGRAMS, "learner.random_features=0", "learner.penalty=10"]
    classifier, is_later = caml.Classifier(settings), tickets.y == "refund"
    classifier.fit(tickets.body[~is_later].tolist(), tickets.y[~is_later])
    classifier.partial_fit(tickets.body[is_later][:8], tickets.y[is_later][:8])
    assert classifier.score(new.body.tolist(), new.y) > 0.85
    assert classifier.run_.novelty(["Qué tiempo hace hoy"]) > 0.95
    from_frame = caml.Classifier(settings).fit(tickets.assign(y=1), tickets.y)
    assert from_frame.score(new, new.y) > 0.9
    with pytest.raises(InputError, match="takes strings, and input 1 is None"):
        classifier.predict(["lost card", None])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["encoder=null"], "needs a text encoder"),
        ([*NGRAMS, "dataset=table", "dataset.order=classes"], "needs dataset=text"),
        ([*NGRAMS, "dataset.text=subject"], "has no column 'subject'"),
        ([*NGRAMS, "dataset.label=null"], "dataset.label is required"),
        (["encoder=hf:./train.csv"], "cannot load encoder=hf"),
    ],
)
def test_bad_settings_are_refused(overrides, message):
    with pytest.raises(InputError, match=message):
        train_text(make_tickets(), *overrides)


@pytest.mark.slow
@pytest.mark.skipif(not os.environ.get("CAML_TEST_HUB"), reason="it downloads a model")
def test_a_real_encoder_generalises_to_unseen_words():
    texts = [
        "my dog barks",
        "the cat sleeps",
        "a horse runs",
        "I ate pizza",
        "soup for lunch",
        "fresh bread",
    ]
    classifier = caml.Classifier(
        "experiment=text encoder=hf:sentence-transformers/all-MiniLM-L6-v2"
    )
    classifier.fit(texts, ["animal"] * 3 + ["food"] * 3)
    assert classifier.predict(["puppies howl", "tasty noodles"]).tolist() == ["animal", "food"]
