"""The settings of a run. Nothing here imports torch, so that `--help` is quick.

A part's settings are the arguments of its constructor, which holds their types and defaults.
"""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Annotated, Any, Self

from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

# Each of these sections describes one part.
SECTIONS = (
    *("dataset", "model", "priority", "augment", "optimizer", "objective", "learner"),
    *("evaluation", "episode", "meta_test"),
)
# The class, and what reports know of the part. A section's other keys are the class's arguments.
METADATA_KEYS = ("_target_", "name", "has_classes")
# General settings and sections that go to the learner, if it takes them.
LEARNER_ARGUMENTS = ("buffer", "batch", "backend", "priority", "augment", "optimizer", "objective")
# Any other value of `encoder` is a run directory.
TIMM, HF, PATCHES, NGRAMS = "timm:", "hf:", "patches", "ngrams"
TIMM_MODEL = "caml.models.timm_classifier.TimmClassifier"
TIMM_MODEL_SETTINGS = ("architecture", "tuning", "rank", "size", "weights")
TIMM_SETTINGS = tuple(f"encoder_{s}" for s in ("size", "weights", "blocks", "crop", "epochs", "lr"))


def is_stored_encoder(encoder: str | None) -> bool:
    return encoder not in (None, "", PATCHES, NGRAMS) and not str(encoder).startswith((TIMM, HF))


class Section(Mapping[str, Any]):
    """A read-only section of the settings. `key` is its name in overrides, such as "learner"."""

    def __init__(self, key: str, values: Mapping[str, Any]) -> None:
        self.key, self._values = key, deepcopy(dict(values))

    def __getitem__(self, name: str) -> Any:
        return deepcopy(self._values[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)

    @property
    def name(self) -> str:
        return str(self.get("name"))

    @property
    def arguments(self) -> dict[str, Any]:
        return {name: value for name, value in self.items() if name not in METADATA_KEYS}


class GeneralSettings(BaseModel):
    """The settings of a run as a whole. Where one is None, the learner has its own default."""

    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True, coerce_numbers_to_str=True)

    seed: NonNegativeInt = 0
    buffer: PositiveInt | None = None
    batch: PositiveInt | None = None
    backend: str | None = None
    data_dir: str | None = None
    resume: str | None = None
    from_run: str | None = None
    best_of: str | None = None
    full_run: dict[str, Any] = {}  # a search's own settings that shorten it, at their full values
    encoder: str | None = None  # a run directory, timm:NAME, hf:NAME, patches or ngrams
    encoder_features: PositiveInt | None = None
    encoder_size: PositiveInt | None = None
    encoder_blocks: PositiveInt | None = None
    encoder_crop: Annotated[float, Field(gt=0, le=1)] | None = None
    encoder_weights: str | None = None
    encoder_epochs: PositiveInt | None = None  # of adaptation to the first task
    encoder_lr: PositiveFloat | None = None
    threads: PositiveInt | None = None
    checkpoint_seconds: NonNegativeFloat = 10


class RunConfig(GeneralSettings):
    """Every setting that a run uses, frozen. A section that it does not use is None."""

    model_config = ConfigDict(extra="allow")  # a user's own keys, for interpolation

    learner: Section
    dataset: Section
    trainer: Section
    model: Section | None = None
    priority: Section | None = None
    augment: Section | None = None
    optimizer: Section | None = None
    objective: Section | None = None  # None is classification
    evaluation: Section | None = None
    episode: Section | None = None
    meta_test: Section | None = None
    metric: Section | None = None  # a section for each further metric, by its name

    @classmethod
    def from_dict(cls, settings: Mapping[str, Any]) -> Self:
        keys = settings.keys() & {*SECTIONS, "trainer", "metric"}
        return cls(**{**settings, **{key: Section(key, settings[key]) for key in keys}})

    def __getitem__(self, key: str) -> Any:
        """As `results["config"]` has it."""
        return self.to_dict()[key]

    def to_dict(self) -> dict[str, Any]:
        """As it is stored in config.yaml, results and checkpoints."""
        used = ((key, value) for key, value in self if key in self.model_fields_set)
        return {key: dict(v) if isinstance(v, Section) else deepcopy(v) for key, v in used}

    def replace(self, **changes: Any) -> Self:
        return self.from_dict(self.to_dict() | changes)


def register_schema() -> None:
    """Give Hydra the general settings, and sections that take any key."""
    schema = OmegaConf.create(GeneralSettings().model_dump() | {key: {} for key in SECTIONS})
    for key in (*SECTIONS, "full_run"):
        OmegaConf.set_struct(schema[key], False)
    ConfigStore.instance().store("general", schema, replace=True)


def register_timm_model(choice: str) -> None:
    """Make `timm:NAME` a choice of `model=`."""
    target = {"_target_": TIMM_MODEL, "name": choice, "architecture": choice.removeprefix(TIMM)}
    ConfigStore.instance().store(choice, target, group="model", replace=True)
