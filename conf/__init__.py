"""The Hydra configs, installed as `caml.conf`."""

from caml.config.schema import register_schema

register_schema()
