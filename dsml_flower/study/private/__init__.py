"""The course of a study with differential privacy. It shares no step that depends on the data with an exact one."""
