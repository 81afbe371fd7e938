apiVersion: v2
name: datasync
description: The datasync sidecars of any number of PostgreSQL databases
type: application
version: 0.2.0
appVersion: 0.2.0
