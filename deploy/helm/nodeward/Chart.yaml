apiVersion: v2
name: nodeward
description: Keeps jobs off broken machines in GPU fleets
version: 0.1.0
appVersion: "0.1.0"
