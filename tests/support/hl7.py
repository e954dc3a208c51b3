"""A simulated septic patient's vital signs, as OBX segments."""

from tests.bridge.feeds import obx

SEPTIC = [
    obx("8867-4^^LN", 132, "/min"),
    obx("8310-5^^LN", 39.6, "Cel"),
    obx("9279-1^^LN", 32, "/min"),
    obx("8480-6^^LN", 84, "mm[Hg]"),
    obx("8462-4^^LN", 45, "mm[Hg]"),
]
