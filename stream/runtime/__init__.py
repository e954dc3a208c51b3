"""What every service needs: clients, settings, logs, health and start-up."""
