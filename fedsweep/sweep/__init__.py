"""From a YAML file to validated, frozen trials and their ids."""
