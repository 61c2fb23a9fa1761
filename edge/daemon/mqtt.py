"""The broker's settings and topics, and a client for them. Vehicles and `fleet collect` share these."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec

from firmware_bridge.errors import RoadwatchError

if TYPE_CHECKING:
    import ssl

    from paho.mqtt.client import Client

MESSAGE_FORMAT_VERSION = 1
AT_LEAST_ONCE = 1
TLS_PORT, PLAIN_PORT = 8883, 1883
MAX_REQUEST_BYTES = 4096
"""A vehicle tells an MQTT 5 broker to pass on nothing larger."""
_RECONNECT_DELAY_S = (1, 30)
_WAKES_A_KEEPALIVE = 5

Subject = Literal["events", "clips", "heartbeat", "presence", "resend"]


class MqttSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The config's `[mqtt]` table."""

    host: Annotated[str, msgspec.Meta(min_length=1, max_length=253)]
    port: Annotated[int, msgspec.Meta(ge=1, le=65535)] | None = None
    tls: bool = True
    ca_file: Path | None = None
    """This authority signed the broker's certificate. Without one, the system's own authorities are trusted."""
    cert_file: Path | None = None
    key_file: Path | None = None
    username: str | None = None
    password_file: Path | None = None
    """The password is never a setting itself, so that nothing which shows the settings can leak it."""
    allow_plain_credentials: bool = False
    retain: bool = True
    """The broker is to keep the last heartbeat and presence. Under MQTT 5, one that cannot says so and is excused."""
    topic_prefix: str = "roadwatch"
    heartbeat_s: Annotated[float, msgspec.Meta(ge=1, le=86_400)] = 60.0
    keepalive_s: Annotated[int, msgspec.Meta(ge=5, le=3600)] = 60
    clips: bool = True
    clips_mib_a_day: Annotated[float, msgspec.Meta(ge=0.1, le=32)] = 2.0

    def __post_init__(self) -> None:
        if any(mark in self.host.encode("idna") for mark in b"/@ \0"):
            raise ValueError("`host` is a name or an address alone, such as mqtt.example.org")
        prefix = self.topic_prefix
        if not prefix.isprintable() or not all(prefix.split("/")) or len(prefix) > 200 or set(prefix) & set("+#$"):
            raise ValueError("`topic_prefix` is words joined by `/`, with no `+`, `#` or `$`")
        if self.password_file and not self.username:
            raise ValueError("`password_file` needs a `username`")
        if self.key_file and not self.cert_file:
            raise ValueError("`key_file` needs a `cert_file`")
        if not self.tls and (self.ca_file or self.cert_file):
            raise ValueError("`ca_file` and `cert_file` need `tls = true`")
        if not self.tls and self.username and not self.allow_plain_credentials:
            raise ValueError(
                "without TLS, anyone on the way could read the credentials; "
                "turn TLS on, or inside a VPN set `allow_plain_credentials = true`"
            )

    @property
    def broker_port(self) -> int:
        return self.port or (TLS_PORT if self.tls else PLAIN_PORT)

    @property
    def address(self) -> str:
        return f"{self.host}:{self.broker_port}"

    @property
    def clip_bytes_a_day(self) -> float:
        return self.clips * self.clips_mib_a_day * 2**20

    def topic(self, vehicle: str, subject: Subject) -> str:
        """Give `+` as the vehicle to subscribe to the whole fleet."""
        return f"{self.topic_prefix}/{vehicle}/{subject}"


def vehicle_of(topic: str) -> str:
    """Return the vehicle that a topic belongs to. A broker's access rules can vouch for this, but not for a payload."""
    return topic.split("/")[-2]


def make_client(
    settings: MqttSettings, client_id: str, *, clean_session: bool = True, version_5: bool = False
) -> "Client":
    """Make a client that connects, and keeps reconnecting, once its loop runs. Raises RoadwatchError or OSError."""
    from paho.mqtt.client import Client  # paho costs 10 MiB, which a gateway with no broker never pays.
    from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode, MQTTProtocolVersion
    from paho.mqtt.packettypes import PacketTypes
    from paho.mqtt.properties import Properties

    class RestingClient(Client):
        """paho's thread would wake every second. It needs to only for its pings, since all else wakes it."""

        def loop_forever(self, timeout: float = 1.0, retry_first_connection: bool = False) -> MQTTErrorCode:
            return super().loop_forever(settings.keepalive_s / _WAKES_A_KEEPALIVE, retry_first_connection)

    properties = None
    if version_5:
        client = RestingClient(CallbackAPIVersion.VERSION2, client_id, protocol=MQTTProtocolVersion.MQTTv5)
        properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        properties.MaximumPacketSize = MAX_REQUEST_BYTES
    else:
        client = RestingClient(CallbackAPIVersion.VERSION2, client_id, clean_session)
    if settings.tls:
        client.tls_set_context(_tls_context(settings))
    if settings.username:
        file = settings.password_file
        password = file.read_text("utf-8-sig", "replace").rstrip("\r\n") if file else None
        client.username_pw_set(settings.username, password)
    client.reconnect_delay_set(*_RECONNECT_DELAY_S)
    client.connect_async(settings.host, settings.broker_port, settings.keepalive_s, properties=properties)
    return client


def _tls_context(settings: MqttSettings) -> "ssl.SSLContext":
    from edge.system.tls import tls_context

    try:
        context = tls_context(settings.ca_file)
        if settings.cert_file:
            # OpenSSL must never ask for a passphrase.
            context.load_cert_chain(settings.cert_file, settings.key_file, password="")
    except OSError as error:
        files = ", ".join(str(path) for path in (settings.ca_file, settings.cert_file, settings.key_file) if path)
        raise RoadwatchError(
            f"Cannot load the broker's TLS files ({files}): {error.strerror}. "
            "Each must be a readable PEM file, and a key must have no passphrase."
        ) from error
    return context
