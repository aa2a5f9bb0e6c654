"""Questions for a target, made from a world and answered by the specification."""
