"""What `duraspec admin` does. Each kind of record has a desk, and the verbs are written once."""
