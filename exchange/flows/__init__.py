"""What buses and subscriptions have in common: schedules, pauses, and the removal of their rows."""
