"""Acting outside training: policies, evaluation and recording."""
