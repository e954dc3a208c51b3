"""The hospital's systems: HL7 v2 and FHIR in, pages out."""
