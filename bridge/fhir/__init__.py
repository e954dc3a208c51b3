"""FHIR R4: resources, their meaning and the HTTP endpoint."""
