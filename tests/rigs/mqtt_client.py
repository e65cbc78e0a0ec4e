"""A bare MQTT client with a node's certificate."""

import asyncio

import aiomqtt

from nodeward_common.mqtt.link import BrokerConfig


def client(broker, files, **options):
    tls = BrokerConfig(url=broker.url, **files).tls_context()
    return aiomqtt.Client("127.0.0.1", broker.port, tls_context=tls, timeout=30, **options)


async def heard_before(listener, last: bytes) -> list[str]:
    heard = []
    async with asyncio.timeout(30):
        while (message := await anext(listener.messages)).payload != last:
            heard.append(message.topic.value)
    return heard
