"""Learners that see a stream once, an example or a batch at a time."""

from caml.batch import Batch
from caml.learners.base import StreamLearner
from caml.learners.caml import CAML
from caml.learners.class_means import ClassMeans
from caml.learners.derpp import DERPlusPlus
from caml.learners.er import ER
from caml.learners.ewc import EWC
from caml.learners.gdumb import GDumb
from caml.learners.gem import GEM
from caml.learners.icarl import ICaRL
from caml.learners.independent import Independent
from caml.learners.joint import Joint
from caml.learners.la_maml import LaMAML
from caml.learners.mir import MIR
from caml.learners.online import Online
from caml.learners.replay import ReplayLearner
from caml.learners.ridge import Ridge
from caml.learners.scr import SCR
from caml.learners.stacking import Stacking
from caml.learners.task_input import TaskInput
from caml.learners.two_speed import TwoSpeed

__all__ = [
    "CAML",
    "ER",
    "EWC",
    "GEM",
    "MIR",
    "SCR",
    "Batch",
    "ClassMeans",
    "DERPlusPlus",
    "GDumb",
    "ICaRL",
    "Independent",
    "Joint",
    "LaMAML",
    "Online",
    "ReplayLearner",
    "Ridge",
    "Stacking",
    "StreamLearner",
    "TaskInput",
    "TwoSpeed",
]
