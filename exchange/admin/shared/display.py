"""How values look, the same in lists and on pages. Everything here escapes its input."""

import datetime as dt
import re
from typing import Any

from django.utils import formats, timezone
from django.utils.html import format_html, format_html_join
from django.utils.safestring import mark_safe
from django.utils.text import Truncator
from django.utils.timesince import timesince
from django.utils.translation import gettext as _
from django.utils.translation import pgettext

from exchange.admin.shared.causes import translated
from exchange.monitoring import backlog
from exchange.monitoring.flows import State

_TONES = {
    "exported": "good",
    "finished": "good",
    "processed": "good",
    "new": "busy",
    "retrying": "warn",
    "dead": "bad",
    "flowing": "good",
    "paused": "warn",
    "held": "warn",
    "full": "warn",
    "unattended": "warn",
    "late": "bad",
    "failing": "bad",
    "queued": "busy",
    "running": "busy",
    "in_doubt": "warn",
    "export_failed": "bad",
    "failed": "bad",
}
_LONGEST_TEXT = 100_000
_LONGEST_HEADLINE = 400
_LOG_LINE = re.compile(r"^(?P<time>\d\d:\d\d:\d\d )(?P<text>.*)", re.MULTILINE)


def badge(text: Any, tone: str = "plain") -> str:
    return format_html('<span class="exchange-badge exchange-{}">{}</span>', tone, text)


def tone(status: str) -> str:
    return _TONES.get(status, "plain")


def status_badge(obj: Any) -> str:
    return badge(obj.get_status_display(), tone(obj.status))


def flow_badge(state: State) -> str:
    return badge(state.label, tone(state))


def position(message: Any) -> str:
    """Where a message is in Kafka, if it is."""
    if message.offset is None:
        return ""
    text = _("partition %(partition)s, offset %(offset)s") % {
        "partition": message.partition,
        "offset": message.offset,
    }
    return format_html('{} <span class="exchange-place">{}</span>', code(message.topic), text)


def row_button(url: str, text: Any) -> str:
    # The row is inside the list's form, and forms cannot nest, so the button submits the page's separate hidden form.
    return format_html(
        '<button class="exchange-button exchange-small" form="exchange-post" formaction="{}">{}</button>',
        url,
        text,
    )


def breakable(name: object) -> str:
    """A name that a narrow box wraps after its dots and underscores, rather than in the middle of a word."""
    return format_html_join(mark_safe("<wbr>"), "{}", zip(re.split(r"(?<=[._])(?=\w)", str(name))))


def code(text: str, length: int = 60) -> str:
    return format_html('<code class="exchange-code">{}</code>', Truncator(text).chars(length))


def number(value: int) -> str:
    return formats.number_format(value, force_grouping=True)


def capped(count: int) -> str:
    """Formats a `capped_count`, with a "+" if counting stopped at the cap."""
    return f"{number(backlog.COUNT_CAP)}+" if count > backlog.COUNT_CAP else number(count)


def timestamp(value: dt.datetime | None) -> str:
    """A date and time with seconds, which the admin's own format leaves out."""
    if value is None:
        return "—"
    local = _local(value)
    day, time = f"{local:%Y-%m-%d}", f"{local:%H:%M:%S}"
    return format_html('<time datetime="{}"><span>{}</span> {}</time>', local.isoformat(), day, time)


def clock(value: dt.datetime) -> str:
    return f"{_local(value):%H:%M}"


def ago(value: dt.datetime) -> str:
    passed = timezone.now() - value
    return (
        _("just now") if passed < dt.timedelta(minutes=1) else _("%(time)s ago") % {"time": timesince(value, depth=1)}
    )


def _local(value: dt.datetime) -> dt.datetime:
    return timezone.localtime(value) if timezone.is_aware(value) else value


def span(value: dt.timedelta | None) -> str:
    if value is None:
        return "—"
    seconds = max(value.total_seconds(), 0)
    if seconds < 60:
        shown = formats.number_format(round(seconds, 1) if seconds < 10 and seconds % 1 else int(seconds))
        return _("%(seconds)s s") % {"seconds": shown}
    minutes, hours, days = int(seconds // 60), int(seconds // 3600), int(seconds // 86400)
    if not seconds % 3600 and not days:
        return _("%(hours)d h") % {"hours": hours}
    if not seconds % 60 and not hours:
        return _("%(minutes)d min") % {"minutes": minutes}
    if not hours:
        return _("%(minutes)d min %(seconds)d s") % {"minutes": minutes, "seconds": seconds % 60}
    if not days:
        return _("%(hours)d h %(minutes)d min") % {"hours": hours, "minutes": minutes % 60}
    return _("%(days)d d %(hours)d h") % {"days": days, "hours": hours % 24}


def starter(name: str) -> str:
    """Who started a run. Besides a user's name, the field holds fixed English words."""
    fixed = {"": pgettext("started by", "Schedule"), "command line": _("command line"), "worker": _("worker")}
    return fixed.get(name, name)


def headline(text: str, length: int = _LONGEST_HEADLINE) -> str:
    """A log text's first line, in the reader's language."""
    return Truncator(translated(text.partition("\n")[0])).chars(length)


def has_details(text: str) -> bool:
    """Whether the text says more than its headline."""
    return "\n" in text or len(translated(text)) > _LONGEST_HEADLINE


def log_block(text: str) -> str:
    """An error text. Its first two lines, the cause and the remedy, are translated, but not the traceback below."""
    lines = _shortened(text).split("\n", 2)
    return _preformatted("\n".join([*map(translated, lines[:2]), *lines[2:]]))


def run_log(text: str) -> str:
    """A run's log, with each line translated after its time."""
    return _preformatted(_LOG_LINE.sub(lambda line: line["time"] + translated(line["text"]), _shortened(text)))


def _shortened(text: str) -> str:
    # A traceback or a log says the most at its two ends.
    half = _LONGEST_TEXT // 2
    return f"{text[:half]}\n…\n{text[-half:]}" if len(text) > _LONGEST_TEXT else text


def _preformatted(text: str) -> str:
    return format_html('<pre class="exchange-log">{}</pre>', text)
