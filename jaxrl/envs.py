"""Our environments, even from a project that has an `envs` of its own: `from jaxrl import envs`."""

from jaxrl.imports.shadowed import import_ours

make = import_ours("envs").make
make_gymnasium = import_ours("envs").make_gymnasium
mix = import_ours("envs").mix
wrap = import_ours("envs").wrap

__all__ = ["make", "make_gymnasium", "mix", "wrap"]
