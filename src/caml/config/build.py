"""A stream learner, with all its parts, from a run's settings."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import numpy as np
import torch
from torch import nn

from caml.backends.optimizers import MakeOptimizer, OptimizerOptions
from caml.config.parts import (
    build_part,
    convert_validation_errors,
    create_factory,
    get_parameters,
    resolve_class,
)
from caml.config.schema import RunConfig, Section
from caml.data.scaling import InputSpec
from caml.errors import InputError
from caml.learners import StreamLearner
from caml.models.adapter import apply_declared_preprocessing
from caml.objectives import Classification, Objective
from caml.replay import Augmentation, Priority
from caml.seeds import Purpose, use_seed


def build_objective(config: RunConfig) -> Objective:
    return build_part(config.objective, Objective) if config.objective else Classification()


def build_stream_learner(
    config: RunConfig,
    spec: InputSpec,
    output_count: int,
    task_count: int,
    is_restored: bool = False,
) -> StreamLearner:
    """With `is_restored`, stored weights will be loaded, so no pretrained ones are read."""
    target = resolve_class(config.learner, StreamLearner)
    sizes = {"input_shape": spec.shape, "classes": output_count}
    context: dict[str, Any] = {
        "tasks": task_count,
        "seed": config.seed,
        "buffer": config.buffer,
        "batch": config.batch,
        "backend": config.backend,
        "objective": config.objective and build_objective(config),
        "priority": config.priority and build_part(config.priority, Priority),
        "optimizer": config.optimizer and build_optimizer(config.optimizer),
    }
    if config.augment:
        context["augment"] = build_part(config.augment, Augmentation, spatial=spec.spatial) or None
    context = sizes | {key: value for key, value in context.items() if value is not None}
    with use_seed(config.seed, Purpose.WEIGHTS):
        if config.model:
            make_model = _create_model_factory(
                config.model, spec, sizes | {"is_restored": is_restored}
            )
            takes_factory = "make_model" in get_parameters(target)
            context |= {"make_model": make_model} if takes_factory else {"model": make_model()}
        learner = build_part(config.learner, StreamLearner, **context)
        learner.set_input_spec(spec)
        shape = learner.compute_outputs(np.zeros((1, *spec.shape), np.float32)).shape[1:]
    if config.objective and type(learner.objective) is not type(context["objective"]):
        raise InputError(f"{target.__name__} does not pass objective on to its base class")
    if shape != (output_count,):
        part = config.model or config.learner
        raise InputError(
            f"{part.key}={part.name} gives outputs of shape {shape} for {output_count} "
            "classes; a stream learner needs a classifier, such as model=mlp"
        )
    if precision := config.trainer.get("precision"):
        learner.precision = {"32": "32-true", "bf16": "bf16-mixed"}.get(str(precision), precision)
    return learner


def fill_learner_defaults(config: RunConfig, learner: StreamLearner) -> RunConfig:
    """With the defaults that depend on the model, which the run then keeps to."""
    defaults = learner.get_batch_defaults(learner.batch_size)
    filled = {key: value for key, value in defaults.items() if config.learner.get(key, "") is None}
    batch = {"batch": learner.batch_size} if "batch" in config.model_fields_set else {}
    return config.replace(learner={**config.learner, **filled}, **batch)


def is_plain_sgd(section: Section) -> bool:
    """That is the default, for which each kind of learner has its own way to step."""
    is_sgd = resolve_class(section, torch.optim.Optimizer) is torch.optim.SGD
    return is_sgd and not any(section.arguments.values())


def build_optimizer(
    section: Section, from_learner: Sequence[str] = ("lr",)
) -> MakeOptimizer | None:
    """None for plain SGD. The learner will pass it the arguments `from_learner`."""
    for key in section.keys() & from_learner:
        raise InputError(f"optimizer.{key}: use learner.{key}")
    option_keys = section.keys() & get_parameters(OptimizerOptions).keys() - {"make"}
    option_keys -= get_parameters(resolve_class(section, torch.optim.Optimizer)).keys()
    if option_keys and "weight_decay" in from_learner:
        raise InputError(
            f"optimizer.{min(option_keys)} is for stream learners; a representation learner has "
            "learner.schedule and trainer.gradient_clip_val"
        )
    own_settings = {key: value for key, value in section.items() if key not in option_keys}
    make_optimizer: MakeOptimizer = create_factory(
        Section(section.key, own_settings), torch.optim.Optimizer
    )
    if is_plain_sgd(section):
        return None
    try:
        with convert_validation_errors(section):
            make_optimizer([torch.zeros(1, 1)], **dict.fromkeys(from_learner, 1.0))
            if option_keys:
                options = {key: section[key] for key in option_keys}
                make_optimizer = OptimizerOptions(make_optimizer, **options)
    except InputError:
        raise
    except (ValueError, TypeError) as error:
        raise InputError(f"optimizer={section.name}: {error}") from error
    return make_optimizer


def _create_model_factory(
    section: Section, spec: InputSpec, sizes: dict[str, Any]
) -> Callable[..., nn.Module]:
    factory = create_factory(section, nn.Module, **sizes)

    @wraps(factory)  # a learner may read the model's settings from the signature
    def make_model(**changes: Any) -> nn.Module:
        model = build_part(Section("model", {**section, **changes}), nn.Module, **sizes)
        if not spec.pixels or spec.ignores_model_preprocessing:
            return model
        return apply_declared_preprocessing(model, spec.shape, spec.offset, spec.divisor)

    return make_model
