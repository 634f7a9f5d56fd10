import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxrl.parts import soap


def directions(optimiser, gradients):
    first = optimiser.init(jax.tree.map(lambda x: x[0], gradients))
    return jax.lax.scan(lambda state, x: optimiser.update(x, state)[::-1], first, gradients)[1]


def test_what_it_does_not_rotate_gets_adams_steps(monkeypatch):
    monkeypatch.setattr(soap, "LONGEST_ROTATED", 3)
    random = np.random.default_rng(0)
    gradients = [random.normal(size=(25, *shape)) for shape in [(), (3,), (5, 4)]]
    ours = directions(soap.scale_by_soap(1e-3), gradients)
    adams = directions(optax.scale_by_adam(b2=0.99, eps=1e-3), gradients)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), ours, adams)


def test_a_quiet_direction_gets_steps_as_long_as_a_loud_ones():
    """Both lie across the axes, so Adam sees only the loud one."""
    basis = np.array([[1, 1], [1, -1]]) / np.sqrt(2)
    noise = np.random.default_rng(0).normal(size=(1500, 2, 3))
    gradients = jnp.asarray(basis @ (noise * [[30], [1]]))

    def quiet_over_loud(optimiser):
        loud, quiet = (basis @ directions(optimiser, gradients)[500:]).std(axis=(0, 2))
        return quiet / loud

    assert quiet_over_loud(optax.scale_by_adam()) < 0.05
    assert 0.7 < quiet_over_loud(soap.scale_by_soap(1e-8)) < 1.4
