"""Clusters, handlers, retention and the installation."""
