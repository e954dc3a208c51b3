"""HL7 v2: messages, their meaning, acknowledgements and MLLP."""
