"""Other libraries' environments, and users' own, behind the contract."""
