"""From all that Hydra composed to the `RunConfig` in effect."""

import inspect
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from omegaconf import MISSING, DictConfig, OmegaConf
from pytorch_lightning import LightningModule
from torch import nn

from caml import data, learners, models, objectives, replay, representation
from caml.config.best_of import load_winning_settings, merge_typed_settings, move_to_test_split
from caml.config.build import is_plain_sgd
from caml.config.overrides import get_override_key
from caml.config.parts import convert_validation_errors, get_parameters, resolve_class
from caml.config.schema import (
    LEARNER_ARGUMENTS,
    METADATA_KEYS,
    NGRAMS,
    PATCHES,
    TIMM,
    TIMM_MODEL,
    TIMM_MODEL_SETTINGS,
    TIMM_SETTINGS,
    GeneralSettings,
    RunConfig,
    Section,
    is_stored_encoder,
)
from caml.data.episodes import Episodes
from caml.data.source import Source
from caml.errors import InputError
from caml.evaluation.streams import StreamEvaluation
from caml.io.tables.reading import to_strings
from caml.models.patches import FEATURES
from caml.representation.meta_test import MetaTest
from caml.storage.checkpoints import load_finished_checkpoint
from caml.storage.directory import Config, find_overruled_settings, flatten_config

PRESET_GROUPS = ("experiment", "row")
RATES = ("lr", "beta")  # they are tuned together, so they follow the batch size only together
# What a run that builds on another takes from it.
INHERITED = ("learner", "model", "episode", *LEARNER_ARGUMENTS)
TUNING_RATES = {"head": 3e-3, "lora": 3e-4, "full": 1e-5}  # of `model=timm:NAME`, for AdamW
_SIZES = ("input_shape", "classes")


class PartKind(NamedTuple):
    base: type
    filled_in: tuple[str, ...] = ()  # the arguments that come from the run, not from the section
    packages: tuple[Any, ...] = ()  # which export the built-in subclasses


PARTS = {
    "learner": PartKind(
        LightningModule,
        (*_SIZES, *LEARNER_ARGUMENTS, "model", "tasks", "seed"),
        (learners, representation),
    ),
    "dataset": PartKind(Source, ("data_dir",), (data,)),
    "model": PartKind(nn.Module, (*_SIZES, "is_restored"), (models,)),
    "priority": PartKind(replay.Priority, (), (replay,)),
    "augment": PartKind(replay.Augmentation, ("spatial",)),
    "objective": PartKind(objectives.Objective),
    "evaluation": PartKind(StreamEvaluation),
    "episode": PartKind(Episodes, ("seed", "in_passes")),
    "meta_test": PartKind(MetaTest, ("seed",)),
}


def is_representation_run(config: RunConfig) -> bool:
    return issubclass(
        resolve_class(config.learner, LightningModule), representation.RepresentationLearner
    )


def resolve_config(
    composed: DictConfig, overrides: list[str], sweeping: bool, stored: RunConfig | None = None
) -> RunConfig:
    """Every setting that the run uses, defaults included, and none that it does not.

    The settings of a `stored` run replace all that are not among the `overrides`.
    """
    config, typed = to_plain_config(composed), set(map(get_override_key, overrides))
    _reject_unknown_settings(config)
    with convert_validation_errors():
        config |= GeneralSettings(**config).model_dump()
    if is_complete := bool(config["best_of"]):
        winner = load_winning_settings(config, overrides)
        _reset_batch_defaults(winner, typed, keeps_rates=True)
        config = move_to_test_split(winner, config, typed)
    elif stored:
        config = merge_typed_settings(_reset_batch_defaults(stored.to_dict(), typed), config, typed)
    config["full_run"] = flatten_config(config["full_run"] or {})
    _resolve_paths(config)
    if config["from_run"] and not is_complete:
        _merge_earlier_run(config, overrides)
    learns_encoder = issubclass(_resolve(config, "learner"), representation.RepresentationLearner)
    if learns_encoder and config["encoder"] and not is_stored_encoder(config["encoder"]):
        raise InputError(f"encoder={config['encoder']} goes before a stream learner, such as ridge")
    if learns_encoder and config["encoder"] and not is_complete:
        _describe_stored_encoder(config, typed)

    if "objective=classification" in overrides and config["dataset"].get("label") is not None:
        # A declared label is never taken for a quantity, in later files either.
        dataset = config["dataset"]
        dataset["categories"] = list(
            dict.fromkeys([*to_strings(dataset.get("categories")), str(dataset["label"])])
        )
    for key in _list_unused_sections(config, learns_encoder):
        config.pop(key, None)
    is_new_run = not (stored or is_complete or config.get("from_run"))
    is_pretrained = config.get("model", {}).get("_target_") == TIMM_MODEL and "optimizer" in config
    if is_new_run and is_pretrained and "lr" in get_parameters(_resolve(config, "learner")):
        _fill_tuning_defaults(config, typed)
    _fill_defaults(config)
    # A sweep has a job on every core. A single run decides once it has built its learner.
    config["threads"] = config["threads"] or (1 if sweeping else None)
    return RunConfig.from_dict({key: value for key, value in config.items() if key[0] != "_"})


def list_ineffective_settings(config: Config) -> list[str]:
    """The settings that a part takes to no effect. They keep their defaults."""
    learner, names = _resolve(config, "learner"), []
    if issubclass(learner, learners.StreamLearner):
        model = _resolve(config, "model") if "model" in config else None
        names = [f"learner.{name}" for name in learner.list_ineffective_settings(model)]
    return find_overruled_settings(config) + names


def to_plain_config(composed: DictConfig) -> Config:
    ours = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
    return _drop_missing(OmegaConf.to_container(ours, resolve=True))


def _drop_missing(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: _drop_missing(item) for key, item in value.items() if item != MISSING}


def _resolve(config: Config, key: str) -> Any:
    return resolve_class(Section(key, config[key]), PARTS[key].base)


@cache
def _list_built_in_settings(key: str) -> frozenset[str]:
    """The names that any built-in part of the section takes."""
    base, _, packages = PARTS[key]
    exported = [getattr(package, name) for package in packages for name in package.__all__]
    classes = [value for value in exported if issubclass(value, base)] or [base]
    names = frozenset(name for target in classes for name in get_parameters(target))
    return names.union(TIMM_MODEL_SETTINGS if key == "model" else ())  # without importing timm


def _reject_unknown_settings(config: Config) -> None:
    """Also in sections that this run does not use. Other classes are checked when built."""
    for key in PARTS:
        if str(config[key].get("_target_", "caml.")).startswith("caml."):
            for name in config[key].keys() - _list_built_in_settings(key) - set(METADATA_KEYS):
                raise InputError(
                    f"'{key}.{name}': there is no such setting in a built-in part; see --help"
                )


def _resolve_paths(config: Config) -> None:
    keys = [
        "from_run",
        "encoder_weights",
        "data_dir",
        *["encoder"] * is_stored_encoder(config["encoder"]),
    ]
    nested = [(config["dataset"], "path"), (config["dataset"], "test_path")]
    if config.get("model", {}).get("_target_") == TIMM_MODEL:
        nested.append((config["model"], "weights"))
    for owner, key in [*((config, key) for key in keys), *nested]:
        if owner.get(key) is not None:
            owner[key] = str(Path(str(owner[key])).expanduser().resolve())


def _list_unused_sections(config: Config, learns_encoder: bool) -> list[str]:
    """The sections and general settings that this learner and data set have no use for."""
    accepted = get_parameters(_resolve(config, "learner"))
    # A learner's file can fix one of these for itself, as MER's does with the priority.
    unused = [key for key in LEARNER_ARGUMENTS if key not in accepted or key in config["learner"]]
    if _resolve(config, "objective") is objectives.Classification:
        unused.append("objective")
    elif "objective" in unused:
        raise InputError(
            f"learner={config['learner'].get('name')} only classifies; for "
            f"objective={config['objective'].get('name')}, choose stacking, caml, er or ridge"
        )
    if not str(config["encoder"]).startswith(TIMM):
        unused += TIMM_SETTINGS
    if config["encoder"] not in (PATCHES, NGRAMS):
        unused.append("encoder_features")
    optional = ("from_run", "encoder", *TIMM_SETTINGS, "data_dir", "metric", "full_run")
    unused += ["resume", "best_of", *(key for key in optional if not config.get(key))]
    if not accepted.keys() & {"model", "make_model"}:
        unused.append("model")
    if learns_encoder:
        unused += ["evaluation", "metric", *([] if "steps" in accepted else ["episode"])]
        if "optimizer" in config and is_plain_sgd(Section("optimizer", config["optimizer"])):
            unused.append("optimizer")  # these have AdamW
    else:
        unused += ["episode", "meta_test"]
    if "data_dir" not in get_parameters(_resolve(config, "dataset")):
        unused.append("data_dir")
    return unused


def _fill_defaults(config: Config) -> None:
    """Add each part's defaults, and drop the settings that are meant for its siblings.

    That lets one override apply across a sweep of learners, models or priorities.
    """
    defaults = {}
    for key in PARTS.keys() & config.keys():
        accepted = get_parameters(_resolve(config, key))
        defaults[key] = _get_plain_defaults(accepted)
        for_siblings = _list_built_in_settings(key) - accepted.keys()
        own = {k: v for k, v in defaults[key].items() if k not in PARTS[key].filled_in}
        config[key] = own | {k: v for k, v in config[key].items() if k not in for_siblings}
        if get_defaults := getattr(_resolve(config, key), "get_dependent_defaults", None):
            config[key] |= {
                k: v for k, v in get_defaults(config[key]).items() if config[key][k] is None
            }
    for key, name in (setting.split(".") for setting in list_ineffective_settings(config)):
        config[key][name] = defaults[key][name]
    for key in LEARNER_ARGUMENTS:
        if key in config and config[key] is None:
            config[key] = defaults["learner"].get(key)
    if "objective" in config:
        config["objective"]["has_classes"] = _resolve(config, "objective").has_classes
    if "encoder_features" in config:
        config["encoder_features"] = config["encoder_features"] or FEATURES
    for key in config.keys() & {"learner", "dataset", "model", *LEARNER_ARGUMENTS[3:]}:
        # A user's file need not give a name.
        config[key].setdefault("name", str(config[key].get("_target_")).rpartition(".")[2])

    # The default batch size of a model that may have batch norm is known only once it is built.
    learner = config["learner"]
    is_single = "model" in config and not getattr(_resolve(config, "model"), "has_batch_norm", True)
    if batch_size := config.get("batch") or learner.get("batch") or int(is_single):
        rates = _get_batch_defaults(config, batch_size).items()
        learner |= {k: v for k, v in rates if k in RATES and learner.get(k, "") is None}


def _fill_tuning_defaults(config: Config, typed: set[str]) -> None:
    """The learners' own rates, under plain SGD, would destroy a pretrained network's weights."""
    optimizer, learner = config["optimizer"], config["learner"]
    has_preset_rate = learner.get("lr") is not None and "learner.lr" not in typed
    is_chosen = typed & {"optimizer", "optimizer._target_"} or "momentum" in optimizer
    if optimizer.get("name") == "sgd" and not (is_chosen or has_preset_rate):
        optimizer |= {"_target_": "torch.optim.AdamW", "name": "adamw"}
    if learner.get("lr") is None:
        learner["lr"] = TUNING_RATES.get(config["model"].get("tuning"), TUNING_RATES["lora"])


def _get_plain_defaults(accepted: dict[str, inspect.Parameter]) -> Config:
    plain = (bool, int, float, str, list, type(None))
    return {name: deepcopy(p.default) for name, p in accepted.items() if type(p.default) in plain}


def _get_batch_defaults(config: Config, batch_size: int) -> Config:
    learner = _resolve(config, "learner")
    is_stream_learner = issubclass(learner, learners.StreamLearner)
    return learner.get_batch_defaults(batch_size) if is_stream_learner else {}


def _reset_batch_defaults(earlier: Config, typed: set[str], keeps_rates: bool = False) -> Config:
    """Defaults that depend on the batch size are stored as numbers. A new `batch` unsets them."""
    defaults = _get_batch_defaults(earlier, earlier.get("batch") or 1) if "batch" in typed else {}
    groups = [[key] for key in defaults if key not in RATES]
    groups += [] if keeps_rates else [[key for key in defaults if key in RATES]]
    for keys in groups:
        if all(earlier["learner"].get(key) == defaults[key] for key in keys):
            earlier["learner"] |= dict.fromkeys(keys)
    return earlier


def _merge_earlier_run(config: Config, overrides: list[str]) -> None:
    """The earlier run's learner, with only the values that the user typed changed."""
    typed = set(map(get_override_key, overrides))
    if "encoder" in typed and config["encoder"]:
        raise InputError("from_run= brings its own encoder, if it has one; leave encoder= out")
    if not typed & {"dataset", *PRESET_GROUPS}:
        raise InputError("from_run= needs dataset= for the new data")
    checkpoint = load_finished_checkpoint(config["from_run"])
    if checkpoint["kind"] != "stream":
        raise InputError(f"from_run={config['from_run']} holds an encoder; give it as encoder=")
    earlier, config["encoder"] = _reset_batch_defaults(checkpoint["config"], typed), None
    earlier.setdefault(
        "objective", {"_target_": "caml.objectives.Classification", "name": "classification"}
    )
    # The learner of experiment=tables depends on the release that began the run.
    has_preset = typed & set(PRESET_GROUPS) and "experiment=tables" not in overrides
    if has_preset and config["learner"].get("name") != earlier["learner"]["name"]:
        raise InputError(
            f"the run in from_run= has learner={earlier['learner']['name']}, which a preset "
            "cannot change; give only dataset= for the new data"
        )
    for override in overrides:
        section, *keys = get_override_key(override).split(".")
        if section not in INHERITED or section not in earlier:
            continue
        if section not in ("learner", "model", "priority", "objective") and not keys:
            earlier[section] = config[section]
        elif keys and section != "model":
            earlier[section][keys[0]] = config[section][keys[0]]
        elif config[section][key := keys[0] if keys else "name"] != earlier[section].get(key):
            raise InputError(f"{override} differs from the run in from_run=, and cannot change")
    config |= {section: earlier[section] for section in INHERITED if section in earlier}


def _describe_stored_encoder(config: Config, typed: set[str]) -> None:
    """A meta-test of a stored encoder is filed under the learner that trained it."""
    checkpoint = load_finished_checkpoint(config["encoder"])
    if checkpoint["kind"] == "representation":
        earlier = checkpoint["config"]
        config.pop("optimizer", None)
        config |= {section: earlier[section] for section in INHERITED if section in earlier}
        if "meta_test.head" not in typed:
            config["meta_test"]["head"] = earlier["meta_test"]["head"]
        for key in {"size", "max_size"} & earlier["dataset"].keys():
            config["dataset"][key] = earlier["dataset"][key]
        if (learner := config["learner"]).get("frozen_at_test") is False:
            learner |= {"name": f"{learner['name']}_frozen", "frozen_at_test": True}
