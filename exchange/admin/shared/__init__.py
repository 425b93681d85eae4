"""What the screens of several sections use."""
