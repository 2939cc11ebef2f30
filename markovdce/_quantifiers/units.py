"""The units in which backends return values. The dispatch converts `INFORMATION` from nats to the requested base."""

INFORMATION = "information"
TARGET_UNITS = "target units"
SQUARED_UNITS = f"{TARGET_UNITS} squared"
DIMENSIONLESS = "dimensionless"
PROBABILITY = "probability"
