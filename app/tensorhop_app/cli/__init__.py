"""The verbs that need the service's packages, one file each. `tensorhop.cli.main` chooses among them."""
