"""Installs the demo under the app label "shop"."""

from django.apps import AppConfig


class DemoConfig(AppConfig):
    name = "kafkabus.demo"
    label = "shop"
    verbose_name = "Demo shop"
