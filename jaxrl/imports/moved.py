"""Keeps modules importable under the names that earlier releases gave them."""

import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import operator
import sys
from types import ModuleType
from typing import Any

# Each former module, and the ones that now hold its names.
MOVED = {
    "envs.custom": ["envs.adapters.own"],
    "envs.envpool_adapter": ["envs.adapters.envpool_batch"],
    "envs.envpool_tasks": ["envs.adapters.envpool_tasks"],
    "envs.gymnasium_adapter": ["envs.adapters.gymnasium_env"],
    "envs.gymnasium_spaces": ["envs.adapters.gymnasium_spaces"],
    "envs.gymnasium_view": ["envs.adapters.gymnasium_view"],
    "envs.gymnax_adapter": ["envs.adapters.gymnax_env"],
    "envs.gymnax_ids": ["envs.adapters.gymnax_ids"],
    "envs.hashed_random": ["jaxrl.core.hashed_random"],
    "envs.lazy_imports": ["envs.adapters.lazy_imports"],
    "envs.procgen_scores": ["envs.procgen.scores"],
    "jaxrl.agents.dqn_settings": ["jaxrl.agents.dqn"],
    "jaxrl.agents.imitation_settings": ["jaxrl.agents.imitation"],
    "jaxrl.agents.losses": ["jaxrl.agents.ppo"],
    "jaxrl.agents.on_policy": ["jaxrl.agents.ppo"],
    "jaxrl.agents.player": ["jaxrl.runners.player"],
    "jaxrl.agents.policy": ["jaxrl.networks.policy", "jaxrl.agents.ppo", "jaxrl.networks.base"],
    "jaxrl.algorithms": ["jaxrl.config.methods", "jaxrl.config.presets"],
    "jaxrl.cache": ["jaxrl.core.cache"],
    "jaxrl.checks": ["jaxrl.runners.env_checks"],
    "jaxrl.curriculum": ["jaxrl.core.curriculum"],
    "jaxrl.demonstrations": ["jaxrl.agents.demonstrations"],
    "jaxrl.demonstrations.budget": ["jaxrl.config.data_budget"],
    "jaxrl.demonstrations.examples": ["jaxrl.agents.demonstrations.examples"],
    "jaxrl.demonstrations.file": ["jaxrl.agents.demonstrations.file"],
    "jaxrl.demonstrations.recording": ["jaxrl.runners.recording"],
    "jaxrl.devices": ["jaxrl.runners.devices"],
    "jaxrl.devices.hosts": ["jaxrl.runners.devices.hosts"],
    "jaxrl.devices.layout": ["jaxrl.core.layout"],
    "jaxrl.devices.plan": ["jaxrl.runners.devices.plan"],
    "jaxrl.devices.transfers": ["jaxrl.runners.devices.transfers"],
    "jaxrl.distributions": ["jaxrl.core.distributions"],
    "jaxrl.environment": ["jaxrl.core.environment"],
    "jaxrl.episode_log": ["jaxrl.core.episode_log"],
    "jaxrl.errors": ["jaxrl.core.errors"],
    "jaxrl.estimators": ["jaxrl.agents.estimators"],
    "jaxrl.estimators.base": ["jaxrl.agents.estimators.base", "jaxrl.agents.estimators.gae"],
    "jaxrl.estimators.gae": ["jaxrl.agents.estimators.gae"],
    "jaxrl.estimators.ugtc": ["jaxrl.agents.estimators.ugtc"],
    "jaxrl.normalisers": ["jaxrl.core.normalisers"],
    "jaxrl.program": ["jaxrl.core.program"],
    "jaxrl.recent": ["jaxrl.core.recent"],
    "jaxrl.references": ["jaxrl.core.references"],
    "jaxrl.replay": ["jaxrl.agents.replay"],
    "jaxrl.replay.priorities": ["jaxrl.agents.replay.priorities"],
    "jaxrl.replay.ring": ["jaxrl.agents.replay.ring"],
    "jaxrl.rollout": ["jaxrl.runners"],
    "jaxrl.rollout.acting": ["jaxrl.runners.collector_programs"],
    "jaxrl.rollout.batch": ["jaxrl.runners.batch"],
    "jaxrl.rollout.collector": ["jaxrl.runners.collector"],
    "jaxrl.rollout.evaluation": ["jaxrl.runners.evaluation"],
    "jaxrl.rollout.experience": ["jaxrl.core.experience"],
    "jaxrl.rollout.factory": ["jaxrl.config.factory"],
    "jaxrl.rollout.hosted": ["jaxrl.runners.hosted"],
    "jaxrl.rollout.offline": ["jaxrl.runners.offline"],
    "jaxrl.rollout.pools": ["jaxrl.runners.pools"],
    "jaxrl.rollout.scanned": ["jaxrl.runners.scanned", "jaxrl.runners.scanned_trainer"],
    "jaxrl.rollout.trainer": ["jaxrl.runners.trainer", "jaxrl.runners.state"],
    "jaxrl.rollout.trials": ["jaxrl.runners.curriculum_reviews"],
    "jaxrl.run.action_log": ["jaxrl.run.storage.action_log"],
    "jaxrl.run.checkpoints": ["jaxrl.run.storage.checkpoints"],
    "jaxrl.run.curves": ["jaxrl.run.logging.curves"],
    "jaxrl.run.filming": ["jaxrl.run.logging.filming"],
    "jaxrl.run.folder": ["jaxrl.run.storage.folder"],
    "jaxrl.run.journal": ["jaxrl.run.logging.journal"],
    "jaxrl.run.machine": ["jaxrl.run.logging.machine"],
    "jaxrl.run.named_arrays": ["jaxrl.run.storage.named_arrays"],
    "jaxrl.run.parent": ["jaxrl.run.storage.parent"],
    "jaxrl.run.progress": ["jaxrl.core.progress"],
    "jaxrl.run.replay_file": ["jaxrl.run.storage.replay_file"],
    "jaxrl.run.resume": ["jaxrl.run.storage.resume"],
    "jaxrl.run.standing": ["jaxrl.run.counters"],
    "jaxrl.run.summary": ["jaxrl.run.logging.summary"],
    "jaxrl.run.tables": ["jaxrl.run.logging.tables"],
    "jaxrl.run.tracking": ["jaxrl.run.logging.tracking"],
    "jaxrl.settings": ["jaxrl.core.settings"],
    "jaxrl.spaces": ["jaxrl.core.spaces"],
    "jaxrl.statistics": ["jaxrl.core.statistics"],
    "jaxrl.torch_file": ["jaxrl.run.storage.torch_file"],
    "jaxrl.trained": ["jaxrl.run.storage.loading", "jaxrl.runners.policy"],
    "jaxrl.training": ["jaxrl.run.training"],
    "jaxrl.video": ["jaxrl.run.logging.video"],
    "jaxrl.yaml_file": ["jaxrl.config.yaml_file"],
}
RENAMED = {
    "BCSettings": "BC.Settings",
    "Chance": "StepRandomness",
    "DQNSettings": "DQN.Settings",
    "DTSettings": "DT.Settings",
    "ImitationSettings": "BC.Settings",
    "OnPolicy": "PPO",
    "OnPolicySettings": "PPO.Settings",
    "OnPolicyState": "PPOState",
    "Schooling": "CurriculumProgress",
    "Standing": "Counters",
    "carry_over": "next_memory",
    "forget": "reset_memory",
}


class _FormerModules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, *_: Any) -> importlib.machinery.ModuleSpec | None:
        if name not in MOVED:
            return None
        is_package = any(other.startswith(f"{name}.") for other in MOVED)
        return importlib.machinery.ModuleSpec(name, self, is_package=is_package)

    def exec_module(self, module: ModuleType) -> None:
        for home in map(importlib.import_module, MOVED[module.__name__]):
            for name, value in vars(home).items():
                # A submodule that has moved too must be found under its own former name.
                if not name.startswith("__") and f"{module.__name__}.{name}" not in MOVED:
                    setattr(module, name, value)
            for old, new in RENAMED.items():
                if hasattr(home, new.partition(".")[0]):
                    setattr(module, old, operator.attrgetter(new)(home))


def install() -> None:
    sys.meta_path.append(_FormerModules())


def submodule(package: str, name: str) -> ModuleType:
    """For `jaxrl.errors` and the like, which `import jaxrl` alone used to reach."""
    if f"{package}.{name}" not in (*MOVED, "jaxrl.envs"):
        raise AttributeError(f"module {package!r} has no attribute {name!r}")
    return importlib.import_module(f"{package}.{name}")
