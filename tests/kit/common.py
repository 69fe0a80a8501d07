"""The most used names of `kit.hospitals` and `kit.running`."""

from kit.hospitals import hospitals, patients, rare_patients, write_sites
from kit.running import command, study_on

__all__ = ["command", "hospitals", "patients", "rare_patients", "study_on", "write_sites"]
