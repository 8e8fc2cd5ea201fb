"""`caml-edit`."""

from pathlib import Path

from omegaconf import DictConfig

from caml.cli.launch import launch_command
from caml.cli.stored_run import check_required_settings, get_list, load_configured_run
from caml.errors import InputError

EDITS = "rename", "relabel", "delete_examples", "delete_classes"


def main() -> None:
    launch_command("edit", edit_run)


def edit_run(config: DictConfig) -> None:
    check_required_settings(config)
    output = Path(config.output).expanduser()
    if all(config[key] is None for key in EDITS):
        raise InputError(f"there is nothing to edit; give one of {'=, '.join(EDITS)}=")
    new_names = parse_renaming(config.rename) if config.rename is not None else {}
    if output.exists() and (output.is_file() or any(output.iterdir())):
        raise InputError(f"output={output} exists; an edit writes a new run directory")
    run = load_configured_run(config)
    from caml.inference import editing
    from caml.inference.reading import ExampleReader
    from caml.io.tables.rows import CodedCells
    from caml.preprocessing.labels import encode_labels_by_arrival

    settings = {key: value for key, value in config.dataset.items() if value is not None}
    reader, changes = ExampleReader(run, settings, config.class_level), []
    relabelled, labels = reader.read_digests(get_list(config, "relabel"), labelled=True)
    deleted, _ = reader.read_digests(get_list(config, "delete_examples"), labelled=False)
    classes = list(map(str, get_list(config, "delete_classes")))
    if new_names:
        editing.rename_classes(run, new_names)
        changes.append(f"renamed {len(new_names):,} classes")
    if relabelled:
        names, codes = encode_labels_by_arrival(labels, "relabel=")
        count = editing.relabel_examples(run, relabelled, CodedCells(codes, names))
        changes.append(f"relabelled {count:,} examples")
    if deleted or classes:
        changes.append(f"deleted {editing.delete_examples(run, deleted, classes):,} examples")
    run.save(output)
    print(f"Wrote {output.absolute()}, with {len(run.classes):,} classes: {', '.join(changes)}.")
    if deleted or classes:
        print(f"{config.run} and the runs before it still hold what was deleted.")


def parse_renaming(text: str) -> dict[str, str]:
    """Names stay text, whereas Hydra's own grammar would read 2.10 as 2.1."""
    pairs = [pair.split(":") for pair in str(text).removeprefix("{").removesuffix("}").split(",")]
    if any(len(pair) != 2 for pair in pairs):
        raise InputError(
            f"rename={text} is not of the form {{old:new,other:new}}; for a name with a colon or "
            "a comma, call rename_classes"
        )
    return {old.strip(" '\""): new.strip(" '\"") for old, new in pairs}
