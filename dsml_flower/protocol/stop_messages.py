"""How sites learn that a study ends without a result. The type's name tells their audit logs why."""

from dsml_flower.protocol.study_messages import Close


class Stop(Close, name="study.Stop"):
    """The coordinator stopped the study, as at a disagreement between the sites."""


class StopAtMeasurement(Close, name="study.StopAtMeasurement"):
    """The study was of classes, and a site found that its label is a measurement."""
