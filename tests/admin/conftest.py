import pytest
from django.contrib.auth.models import Permission, User
from django.test import Client

from exchange import handlers
from exchange.models import Bus, Cluster, Handler, Subscription


@pytest.fixture
def cluster(db, bootstrap_servers):
    """Without real commits, which are slow. A test that needs them asks for `transactional_db`."""
    return Cluster.objects.create(name="test", bootstrap_servers=bootstrap_servers)


@pytest.fixture
def subscription(cluster, monkeypatch):
    monkeypatch.setitem(handlers.registry.classes, "stock", handlers.ImportHandler)
    handler = Handler.objects.create(name="stock", implementation="stock")
    return Subscription.objects.create(name="stock", cluster=cluster, topic="stock", handler=handler)


@pytest.fixture
def bus(cluster):
    """Watches Django's groups, and runs only when asked to."""
    bus = Bus.objects.create(name="groups", cluster=cluster, topic="groups", schedule_minutes=None, continuous=False)
    bus.sources.create(model="auth.Group")
    return bus


@pytest.fixture
def staff(db):
    """`staff(*codenames)` gives the client of a user who may view everything but bodies, and do only that."""

    def log_in(*codenames, view=True):
        user = User.objects.create(username=f"staff{User.objects.count()}", is_staff=True)
        user.user_permissions.add(*Permission.objects.filter(codename__in=codenames))
        if view:
            user.user_permissions.add(
                *Permission.objects.filter(codename__startswith="view_").exclude(codename="view_bodies")
            )
        client = Client()
        client.force_login(user)
        return client

    return log_in


@pytest.fixture
def auto_now(monkeypatch):
    """Makes `date_joined` of auth.User change on every save."""
    monkeypatch.setattr(User._meta.get_field("date_joined"), "auto_now", True)
