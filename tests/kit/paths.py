"""Where the checkout keeps what the tests read."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
STORED = ROOT / "tests" / "stored"
DEPLOYMENT = ROOT / "deployment"
KIT_POLICY = ROOT / "clients" / "site.toml"
