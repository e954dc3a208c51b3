"""From risks to alerts: the policy, the alert record and its wording."""
