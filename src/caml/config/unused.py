"""What was requested for to no effect, so that the user can be told."""

from functools import cache

from omegaconf import DictConfig

from caml.config.best_of import WINNER
from caml.config.overrides import compose_run, get_override_key
from caml.config.resolution import (
    INHERITED,
    PRESET_GROUPS,
    list_ineffective_settings,
    to_plain_config,
)
from caml.config.schema import RunConfig
from caml.storage.directory import Config


def find_unused_settings(
    composed: DictConfig, resolved: RunConfig, overrides: list[str]
) -> list[str]:
    """What the user typed, or a preset set, to no effect."""
    config = resolved.to_dict()
    ineffective, typed = list_ineffective_settings(config), set(map(get_override_key, overrides))
    unused = _find_unused_overrides(config, overrides, ineffective)
    if not typed & set(PRESET_GROUPS):
        return unused
    requested, defaults = to_plain_config(composed), _get_default_config()
    for section in (*INHERITED, "dataset", "evaluation", "meta_test"):
        value = requested[section]
        if value == defaults[section] or (section not in config and section in typed):
            continue
        if section not in config and (not isinstance(value, dict) or "name" in value):
            unused.append(f"{section}={value['name'] if isinstance(value, dict) else value}")
        elif isinstance(value, dict):
            given = [key for key in value if value[key] is not None]
            dropped = [key for key in given if key not in config.get(section, ())]
            unused += [
                f"{section}.{k}={value[k]}" for k in dropped if f"{section}.{k}" not in typed
            ]
    for section, key in (name.split(".") for name in ineffective if name not in typed):
        if (value := requested[section].get(key)) not in (None, config[section][key]):
            unused.append(f"{section}.{key}={value}")
    return unused


def _find_unused_overrides(
    config: Config, overrides: list[str], ineffective: list[str]
) -> list[str]:
    stored_encoder = "encoder" in config and "meta_test" in config

    def is_used(override: str) -> bool:
        section, *keys = get_override_key(override).split(".")
        if section in (*PRESET_GROUPS, "best_of", "full_run", WINNER) or override.endswith("=null"):
            return True
        if override == "objective=classification":  # the default, which the config leaves out
            return "meta_test" not in config
        if get_override_key(override) in ineffective:
            return False
        if stored_encoder and section in INHERITED:
            return override.startswith("learner=")
        return section in config and (not keys or keys[0] in config[section])

    return [override for override in overrides if not is_used(override)]


@cache
def _get_default_config() -> Config:
    return to_plain_config(compose_run([])[0])
