"""The agent: it measures one node and reports over MQTT."""
