"""A representation learner's run: meta-training, unless an encoder is given, then meta-testing."""

import time
from dataclasses import asdict
from typing import Any

import torch
from torch import nn
from torch.utils.tensorboard import SummaryWriter

from caml.config.build import build_optimizer
from caml.config.parts import build_part, get_parameters, resolve_class
from caml.config.schema import RunConfig, Section
from caml.data.defects import SourceWithDefects
from caml.data.episodes import Episodes
from caml.data.source import Source
from caml.encoders.frozen import FrozenEncoder
from caml.errors import InputError
from caml.evaluation.representations import ValidationCurve, run_meta_test
from caml.reporting.representation_figures import plot_accuracy_curves, plot_features
from caml.reporting.style import save_figure
from caml.representation import RepresentationLearner, Scratch
from caml.representation.meta_test import MetaTest
from caml.seeds import Purpose, generate_torch_seed
from caml.storage.directory import RunDirectory
from caml.training.checkpointing import Checkpointing
from caml.training.fitting import fit, make_trainer
from caml.training.progress import Progress


class RepresentationRun:
    gains_from_threads = True

    def __init__(self, config: RunConfig) -> None:
        assert config.model and config.meta_test is not None
        self.config, seed, self.model_section = config, config.seed, config.model
        source = build_part(config.dataset, Source, data_dir=config.data_dir)
        if isinstance(source, SourceWithDefects):
            source.reject_defects("a representation learner")
        self.meta_test = build_part(config.meta_test, MetaTest, seed=seed)
        self.trainer = make_trainer(config.trainer)
        stored = FrozenEncoder.from_run(config.encoder) if config.encoder else None
        self.split = split = source.class_split(stored.spec if stored else None)
        self.data = {"description": split.describe(), "fingerprint": split.fingerprint}
        self.meta_test.check_pools(split.test, split.validation)
        self.spec = split.train.examples.spec

        torch.manual_seed(generate_torch_seed(seed, Purpose.WEIGHTS))
        self.learner: RepresentationLearner
        if stored:
            self.learner = Scratch(stored.module)
        else:
            if "classes" in get_parameters(resolve_class(config.model, nn.Module)):
                raise InputError(
                    f"model={config.model.name} is a classifier; a representation "
                    "learner needs an encoder, such as model=conv_small"
                )
            model = build_part(config.model, nn.Module, input_shape=self.spec.shape)
            context = {"model": model, "input_shape": self.spec.shape, "classes": len(split.train)}
            if config.optimizer:
                context["optimizer"] = build_optimizer(config.optimizer, ("lr", "weight_decay"))
            self.learner = build_part(config.learner, RepresentationLearner, **context)
            self.learner.autocast_enabled &= not config.trainer.get("precision")
        if self.learner.fine_tunes_encoder and self.meta_test.head == "class_means":
            raise InputError("meta_test.head=class_means takes no steps for an encoder to learn by")
        self.stored_layer = stored.hidden_layer if stored else None
        self.meta_test.check_hidden_layer(self.stored_layer or self.learner.get_hidden_layer())
        context = {"pool": split.train, "steps": self.learner.steps, "seed": seed}
        section, in_passes = config.episode or Section("episode", {}), self.learner.persistent_head
        self.episodes = build_part(section, Episodes, in_passes=in_passes, **context)

    @property
    def trained(self) -> FrozenEncoder:
        return FrozenEncoder(dict(self.model_section), self.spec, self.learner.encoder)

    def run(
        self, directory: RunDirectory | None, writer: SummaryWriter | None, progress: Progress
    ) -> dict[str, Any]:
        learner, config = self.learner, self.config
        validation = ValidationCurve(self.meta_test, self.split.validation, writer)
        learner.log_loss = validation.log_loss
        fixed = {
            "kind": "representation",
            "config": config.to_dict(),
            "spec": asdict(self.spec),
            "fingerprint": self.split.fingerprint,
        }
        checkpointing = Checkpointing(directory, config, fixed.copy, self.episodes, validation)
        with progress.track_training(self.episodes, "meta-steps") as bar:
            train_seconds = fit(self.trainer, learner, checkpointing, bar)

        started = time.perf_counter()
        results, picture = run_meta_test(
            self.meta_test,
            learner.encoder,
            self.split,
            learner.fine_tunes_encoder,
            self.stored_layer or learner.get_hidden_layer(),
            progress.track,
        )
        validation.add_point(learner.step, results["validation_accuracy"])
        results |= {
            "backend": "autograd",
            "precision": "bf16-mixed" if learner.has_used_autocast else self.trainer.precision,
            "validation_curve": validation.curve,
            "train_seconds": train_seconds,
            "eval_seconds": validation.seconds + time.perf_counter() - started,
        }
        if directory is None:
            return results
        directory.write_arrays(picture)
        name = config.learner.name
        save_figure(plot_accuracy_curves({name: results}), directory.figures / "accuracy.png")
        save_figure(
            plot_features({name: (picture, results["representation"])}),
            directory.figures / "representation.png",
        )
        return results
