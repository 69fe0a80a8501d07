"""Support vector machines over several sites."""
