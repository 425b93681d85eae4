"""Who may work on a flow, across all processes and machines."""
