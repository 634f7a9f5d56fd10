# The library's own defaults suit small environments. Their normalisers matter: without them the
# value loss swamps the shared gradient limit, and even CartPole fails on some seeds.
dqn:
  # Without it, Q values grow with a standardised state's distance from the usual. Where they are
  # negative, as on Acrobot, every new state then looks worse than staying at rest.
  layer_norm: true
