"""Meta-steps on each device."""

import pytest
import torch
from host_reads import forbid_host_reads
from pytorch_lightning import Callback

from caml import representation as learners
from caml.backends.muon import Muon
from caml.data import Omniglot
from caml.data.episodes import Episodes
from caml.errors import DivergedError
from caml.models import SmallEncoder
from caml.representation import dual
from caml.training.fitting import make_trainer

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
AUTHORS = {"head": "two_layer", "learn_head": True, "first_order": True}
LEARNERS = {
    "mrcl": (learners.MRCL, {"truncation": 4}),
    "mrcl_muon": (learners.MRCL, {"optimizer": Muon}),
    "mrcl_authors": (learners.MRCL, AUTHORS | {"persistent_head": True, "inner_lr": 0.03}),
    "maml": (learners.MAML, {}),
    "maml_authors": (learners.MAML, AUTHORS | {"redraw_rows": False, "inner_lr": 0.1}),
    "mrcl_init": (learners.MRCLInitialisation, {}),
    "prototypes": (learners.Prototypes, {}),
    "srnn": (learners.SRNN, {}),
}


def train_learner(name, device, steps, *callbacks, **changes):
    kind, settings = LEARNERS[name]
    pool = Omniglot(size=8, symmetries=1).class_split().train
    sizes = {} if kind is learners.Prototypes else {"input_shape": (1, 8, 8), "classes": len(pool)}
    torch.manual_seed(0)
    learner = kind(SmallEncoder((1, 8, 8), 4, 16), steps=steps, **sizes | settings | changes)
    episodes = Episodes(pool, steps, 3, 2, others=2, in_passes=learner.persistent_head)
    trainer = make_trainer({"accelerator": device, "gradient_clip_val": 5}, callbacks)
    trainer.fit(learner, datamodule=episodes)
    return learner


class ForbidReadsInSteps(Callback):
    step_count = 0

    def on_train_batch_start(self, trainer, learner, *_):
        self.guard = forbid_host_reads(device=learner.device.type)
        self.guard.__enter__()

    def on_train_batch_end(self, *_):
        self.step_count += 1
        self.guard.__exit__(None, None, None)

    def on_exception(self, *_):
        self.guard.__exit__(None, None, None)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", LEARNERS)
def test_no_value_is_read_back_inside_a_meta_step(name, device, monkeypatch):
    monkeypatch.setattr(dual, "COMPILED_LOOP_DEVICES", ())
    guard = ForbidReadsInSteps()
    train_learner(name, device, 2, guard)
    assert guard.step_count == 2


@pytest.mark.parametrize("device", DEVICES)
def test_divergence_names_its_first_meta_step(device):
    class CorruptWeights(Callback):
        def on_train_batch_end(self, trainer, learner, *_):
            if learner.step == 6:
                next(learner.parameters()).data.fill_(torch.nan)

    with pytest.raises(DivergedError, match="nan at meta-step 7;"):
        train_learner("maml", device, 9, CorruptWeights())
