"""What every data set offers."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Literal

from caml.data.ordered_stream import OrderedStream
from caml.data.pools import ClassSplit
from caml.data.scaling import InputSpec
from caml.data.stream import TaskStream
from caml.errors import InputError

Split = Literal["test", "validation"]


class Source:
    """`stored` is the input of a stored network, which new data has to match."""

    has_classes = True  # a run sets it to False where the labels are quantities to regress
    gives_raw_tables = False  # a run sets it to its learner's `takes_raw_tables`
    # By class name, the labels in their own types, once data that has types has been read.
    label_values: Mapping[str, Any] = MappingProxyType({})

    def stream(self, seed: int, stored: InputSpec | None = None) -> TaskStream | OrderedStream:
        raise NotImplementedError

    def class_split(self, stored: InputSpec | None = None) -> ClassSplit:
        raise InputError(
            "this data set has too few classes to learn a representation from; "
            "use dataset=omniglot, image_folder or arrays"
        )
